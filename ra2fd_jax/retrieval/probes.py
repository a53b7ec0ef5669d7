"""The fixed, model-written texts on which a bi-encoder's similarities are calibrated.

After a change here, update `calibration.REFERENCE_MOMENTS` and increment `linking.VERSION`.
"""

from typing import NamedTuple


class Probe(NamedTuple):
    """One FAQ entry. Each field is unrelated to the fields of every other probe."""

    question: str
    paraphrase: str  # Of `question`.
    answer: str
    reply: str  # `answer` as an agent would write it.


_TABLE = """
How long does shipping take? | When will my parcel get here? | Orders arrive within five working days. | You should have it in about five working days.
Can I return an item? | This jacket doesn't fit, may I send it back? | Unused items can be returned for 30 days. | Yes, you have 30 days to send it back unused.
Do you sell gift cards? | I'd like to buy a voucher for my sister. | Gift cards are sold in any amount from 10 dollars. | We do, and they start at 10 dollars.
Is there a student discount? | Is it any cheaper if I'm at college? | Students get 15 percent off with a valid ID. | Show your student ID and we take 15 percent off.
How do I reset my password? | I forgot my login and can't get in. | Use the reset link on the sign-in page. | Just click the link on the sign-in page to choose a new password.
Does the app work offline? | Can I use it with no internet connection? | Saved notes can be read without a connection. | Yes, anything you saved is readable offline.
How do I cancel my subscription? | I want to stop my monthly plan. | Plans can be cancelled at any time in the settings. | You can end your plan in the settings whenever you like.
Is my data encrypted? | How secure are the files I upload? | All files are encrypted in storage and in transit. | Everything you upload is encrypted.
What is the interest rate on savings? | How much will my deposit earn? | Savings accounts pay 3 percent a year. | Your savings would earn 3 percent annually.
What if my card is stolen? | Someone took my wallet, what should I do? | Call us at once and we will block the card. | Please phone us right away so that we can block your card.
Can I send money abroad? | Do you do international transfers? | Transfers to 40 countries take two days. | Yes, we transfer to 40 countries, and it takes two days.
Do you offer mortgages? | Could I borrow to buy a house? | Home loans are offered for up to 25 years. | We have home loans that run for up to 25 years.
Do I need an appointment? | Can I just walk in to see a doctor? | Walk-in patients are seen before noon. | No booking is needed if you come before noon.
How do I renew a prescription? | I'm running out of my pills. | Repeat prescriptions are ordered at the pharmacy desk. | The pharmacy desk can order a repeat for you.
Is insurance accepted? | Will my health policy cover the visit? | Most private insurers are accepted. | Yes, we work with most private insurers.
When are test results ready? | Is my blood work back yet? | Laboratory results are ready after three days. | The lab needs three days for your results.
How much luggage can I bring? | Is a second suitcase allowed? | Each passenger may check one bag of 23 kilos. | You can check a single bag, up to 23 kilos.
Can I choose my seat? | I'd like to sit by the window. | Seats can be selected during online check-in. | Sure, pick your seat when you check in online.
Are meals served on board? | Will we get anything to eat on the flight? | A hot meal is served on flights over four hours. | There is a hot meal if the flight is longer than four hours.
What happens if my train is late? | Do I get compensation for a delay? | Delays of over an hour are refunded in full. | If you are more than an hour late, we refund the whole fare.
Is there a sauna? | Does the gym have a steam room or something similar? | The sauna is open to members every evening. | Yes, members can use the sauna in the evenings.
Are towels provided? | Should I bring my own towel? | Clean towels are free at reception. | No need, reception hands out clean towels for free.
Do you have yoga classes? | Are there any group lessons for stretching? | Yoga is taught on Tuesdays and Fridays. | We run yoga every Tuesday and Friday.
Is there childcare? | Can somebody watch my kids while I train? | The nursery takes children aged two to six. | Our nursery looks after children from two to six.
How many books can I borrow? | Is there a limit on what I take out of the library? | Readers may borrow ten books at a time. | You can have up to ten books at once.
Can I print documents? | Do you have a printer that I could use? | Printing costs ten cents a page. | Yes, it is ten cents for each page you print.
Are you open on Sundays? | What are your weekend hours? | The building is closed on Sundays. | Sorry, we are closed on Sunday.
Is smoking allowed? | Where can I have a cigarette? | Smoking is forbidden everywhere on the premises. | I'm afraid you can't smoke anywhere here.
How long does the battery last? | How often will I have to charge it? | A full charge lasts about twelve hours. | You get roughly twelve hours from one charge.
Is the watch waterproof? | Can I wear it in the shower? | The watch resists water to a depth of 50 metres. | Yes, it is water resistant down to 50 metres.
What does the warranty cover? | Will you fix it for free if it breaks? | Manufacturing faults are repaired for two years. | We repair any factory fault during the first two years.
Are you hiring? | Do you have any job openings? | Vacancies are listed on the careers page. | Have a look at our careers page for open positions.
"""  # noqa: E501

PROBES = tuple(Probe(*line.split(" | ")) for line in _TABLE.strip().splitlines())
