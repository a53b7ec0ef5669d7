import json
import random
import time

import phonenumbers
import pytest
from stdnum import iban, luhn

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.custom.masking import mask_corpus, mask_label_rows
from ra2fd_jax.data.own_data import read_own_data
from ra2fd_jax.data.records import Corpus, Snippet, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json_lines
from tests.data.dialogue_rows import FILLER_ROWS, list_turns, make_chat_row, make_turn_rows

ANSWER = "Bikes go in the rear shed."
FAQ = [
    Snippet("Where do bikes go?", ANSWER, "Quay Hostel"),
    Snippet("Contact?", "Write to Desk@Quay.example, ring +44 20 7946 0321 or ask for Marisol."),
    Snippet("How do I pay?", "Use account number 55501234 or DE89 3704 0044 0532 0130 00."),
    Snippet("And in the US?", "Dial (415) 555-0132 24 hours a day at the Ashby Lodge."),
]


def mask_dialogue(*utterances):
    """Returns the masked messages, or None if the last one, the agent's, is dropped."""
    turn = Turn(utterances[:-1], ANSWER, utterances[-1])
    turns = mask_corpus(Corpus([turn], [], [], knowledge_base=FAQ)).train
    return (*turns[0].history, turns[0].response) if turns else None


@pytest.fixture
def read_chats(tmp_path):
    write_json_lines(tmp_path / "faq.jsonl", [{"question": "Bikes?", "answer": ANSWER}])

    def read(rows, **options):
        write_json_lines(tmp_path / "chats.jsonl", rows)
        return read_own_data(str(tmp_path / "faq.jsonl"), str(tmp_path / "chats.jsonl"), **options)

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mail t.o'hara+x@mail.example.org.", "Mail an email address."),
        ("请发到wen@example.cn谢谢", "请发到an email address谢谢"),
        ("Use +44 (0)20 7946 0999, please", "Use a phone number, please"),
        ("Use (212) 555-0147 or 212.555.0148", "Use a phone number or a phone number"),
        ("Use 07700\u00a0900456 10:30 is fine", "Use a phone number 10:30 is fine"),
        ("Use 06 39 98 12 34 or 9876543210", "Use a phone number or a phone number"),
        ("Call me on 555-0147", "Call me on a phone number"),
        ("It is 4111 1111 1111 1111 12/29", "It is a card number 12/29"),
        ("It is 4111-1111-1111-1112", "It is a card number"),
        ("It is 3782 822463 10005", "It is a card number"),
        ("My card ending in 4242 failed", "My card ending in a card number failed"),
        ("Pay gb82 west 1234 5698 7654 32 now", "Pay a number now"),
        ("My order number is AB-7731.", "My order number is a number."),
        ("Customer ID: 4471, order #88213", "Customer ID: a number, order #a number"),
        ("Account no. 1234 5678 is locked", "Account no. a number is locked"),
        ("Where is order 48213?", "Where is order a number?"),
        ("My name is Ines van Dijk and I cycle", "My name is someone and I cycle"),
        ("my name is ines", "my name is someone"),
        ("Hi, I'm Ines. Bikes?", "Hi, I'm someone. Bikes?"),
        ("Hello, Ines here. Bikes?", "Hello, someone here. Bikes?"),
        ("Bikes?\nRegards,\nInes Okoro", "Bikes?\nRegards"),
        ("Bikes?\nThanks!\nInes Okoro\nSent by phone", "Bikes?\nThanks!\nSent by phone"),
        ("Bikes?\n\nBest,\nInes", "Bikes?\n\nBest"),
        ("Räder?\nViele Grüße\nInes Okoro", "Räder?\nViele Grüße"),
        ("I'm Mr. Okoro, a guest", "I'm someone, a guest"),
        ("It is ****4242, CVV 737", "It is ****a card number, CVV a card number"),
        ("The last four digits are 4242", "The last four digits are a card number"),
        ("My sort code is 20-12-34", "My sort code is a number"),
        ("Order number 48213-1234", "Order number a number"),
        ("Error: 4111 1111 1111 1111", "Error: a card number"),
        ("I get an error 07700 900456", "I get an error a phone number"),
    ],
)
def test_user_details_become_plain_words(text, expected):
    assert mask_dialogue(text, ANSWER) == (expected, ANSWER)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hi Ines! {} A copy went to ines@example.org.", "Hi! {}"),
        ("Dear Mr. O'Neil-Smith,\n{}", "Dear,\n{}"),
        ("Good morning, Zoë Öz. {}", "Good morning. {}"),
        ("Hi\u00a0Zoe\u0308\u00a0Mu\u0308ller! {}", "Hi! {}"),
        ("Your reference number for the bus is QX7TTRLA. {}", "{}"),
        ("hi ines, {}", "hi, {}"),
        ("Hello Mr. Okoro, {}", "Hello, {}"),
        ("Hello Ines T. Okoro, {}", "Hello, {}"),
        ("Sehr geehrte Frau Dr. Öz, {}", "Sehr geehrte, {}"),
        ("Liebe Frau Öz, {}", "Liebe, {}"),
        ("Thank you, Ms van der Berg. {}", "Thank you. {}"),
        ("Sorry about that, Ines. {}", "Sorry about that. {}"),
        ("{} Have a nice day, Ines!", "{} Have a nice day!"),
        ("Hi Ines {}", "Hi {}"),
        ("Hello Will! {} We will lock it, Will.", "Hello! {} We will lock it."),
        ("Hi Ashby, {}", "Hi, {}"),
        ("{} Thanks for waiting, Ines.", "{} Thanks for waiting."),
        ("Order no. 48213 has left. {}", "{}"),
        ("we rang 020 7946 0999. {}", "{}"),
        ("Hi Ines! Ines, look. {} Ines's bike is there.", "Hi! look. {}"),
    ],
)
def test_agent_messages_lose_names_and_sentences(text, expected):
    assert mask_dialogue("Bikes?", text.format(ANSWER)) == ("Bikes?", expected.format(ANSWER))


@pytest.mark.parametrize(
    "text",
    [
        "Hi there! Hello everyone. Thanks for asking. Hello, Parking is free. Dear Customer,",
        "Hi, I'm Italian. This is ABSURD. Thanks, That helps. Sorry, No.",
        "Same here. My name is misspelled.",
        "We sell Hello Kitty bags. Thanks!\nLockers are free. Thanks\nBikes\nDanke, Ihre Praxis",
        "ISBN 978-0-306-40615-7, part number 884-220-1130, item #447100, error code 2147942405.",
        "No problem, Visa, Amex and JCB work. These sell best\nAlpine Tent\nRidge Stove",
        "The limit is 2147483648 bytes. Your subscription ends 05/04/2031.",
        "A ticket is 12.50, $1,299.00, €1 200 000, 1 250 000 000 yen or 1250000001 euros.",
        "The booking is 2031-04-05 10:30, 05/04/2031, 05.04.2031 06.04.2031 or 2029 2030 2031.",
        "Call 09:00-17:30, call 9.00 - 17.30, call 0900-1200 1300-1730, call 24/7 since 1998-2004.",
        "We are at CB2 1TN, 94103, 94103-1234 or 10115 Berlin, at 52.520008, 13.404954.",
        "Get version 10.0.19045.3803 or 2.14.1 from 192.168.100.200 with pkg@1.2.3.",
        "Sizes 36 38 40 42 44 46. Order 1000 or order 25000 units. ISBN 9780306406157.",
        "See https://help.example.org/articles/360001234567 for policy 2031.",
        "Write to DESK@quay.example, or ring 020 7946 0321, 0044 20-7946-0321 or 1-415-555-0132.",
        "Use account 55501234 or de89370400440532013000. Hello, Quay Hostel. Thanks, Marisol!",
    ],
)
def test_ordinary_and_public_text_is_unchanged(text):
    assert mask_dialogue(text, text) == (text, text)


def test_generated_numbers_are_masked_in_every_format():
    rng = random.Random(0)
    numbers = []
    for region in ["US", "GB", "DE", "FR", "IN", "AU", "JP", "BR", "NL", "CN", "ZA"]:
        number = phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE)
        numbers += [phonenumbers.format_number(number, style) for style in range(3)]
    for _ in range(50):
        digits = rng.choice("45") + "".join(rng.choices("0123456789", k=14))
        digits += luhn.calc_check_digit(digits)
        numbers.append(rng.choice(["", " ", "-"]).join(digits[n : n + 4] for n in range(0, 16, 4)))
        numbers.append(iban.format(f"DE{iban.calc_check_digits(f'DE0012{digits}')}12{digits}"))
    for number in numbers:
        question, response = mask_dialogue(f"It is {number}.", f"{ANSWER} Noted {number} today.")
        assert not any(map(str.isdigit, question)), number
        assert response == ANSWER, number


def test_requested_and_repeated_details_are_masked():
    assert mask_dialogue(
        "Where is parcel 7730142?",
        "What is your order number?",
        "7730142",
        "And your name?",
        "Ines Okoro",
        f"7730142 has left. It is for OKORO. {ANSWER}",
    ) == (
        "Where is parcel a number?",
        "What is your order number?",
        "a number",
        "And your name?",
        "someone",
        ANSWER,
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Bikes?\n--\nInes Okoro", "Bikes?\n--\nsomeone"),
        ("Mein Name ist Ines Okoro.", "Mein Name ist someone."),
        ("Je suis Élodie Okoro, merci", "Je suis someone, merci"),
        ("Soy Okoro Ruiz, hola", "Soy someone, hola"),
        ("Tell Okoro I called", "Tell someone I called"),
    ],
)
def test_a_repeated_name_is_masked_with_its_adjacent_names(text, expected):
    assert mask_dialogue(text, f"Dear Ms Okoro, {ANSWER}") == (expected, f"Dear, {ANSWER}")


def test_an_agents_list_after_thanks_is_not_a_signature():
    response = "Thank you.\nVisa\nMastercard"
    assert mask_dialogue("Cards?", response) == ("Cards?", response)


def test_a_product_code_in_the_faq_is_kept_without_its_label():
    turn = Turn(("Is 884-220-1130 sold?",), "", "Yes, 884-220-1130 is.")
    corpus = Corpus([turn], [], [], knowledge_base=[Snippet("Lock?", "SKU 884-220-1130.")])
    assert mask_corpus(corpus).train == [turn]


def test_chats_and_turn_rows_give_the_same_records_and_counts(read_chats):
    utterances = ["Ines wants a bike.", "One moment.", "Use ines@example.org"]
    utterances += ["Hi Ines! I wrote to ines@example.org.", "Ring 020 7946 0999. Bikes?", ANSWER]
    chats = read_chats([make_chat_row(utterances), *FILLER_ROWS])
    history = (
        "someone wants a bike.",
        "One moment.",
        "Use an email address Ring a phone number. Bikes?",
    )
    assert list_turns(chats) == [Turn(history[:1], "", history[1]), Turn(history, "", ANSWER)]
    turn_rows = read_chats([*make_turn_rows(utterances), *FILLER_ROWS])
    assert (turn_rows.train, turn_rows.test) == (chats.train, chats.test)
    for corpus in chats, turn_rows:
        assert [note.partition(" (")[0] for note in corpus.notes] == [
            "Masked 1 distinct email addresses",
            "Masked 1 distinct phone numbers",
            "Masked 1 distinct names",
            "Left out 1 of the turns for having no reply once personal details are masked",
        ]
        assert "ines" not in repr(corpus).casefold().replace("lines", "")
    unmasked = read_chats([make_chat_row(utterances), *FILLER_ROWS], mask_personal_details=False)
    assert list_turns(unmasked)[-1] == Turn(tuple(utterances[:-1]), "", ANSWER)


def test_chats_that_differ_only_in_details_stay_in_one_split(read_chats):
    chats = [make_chat_row(["Bikes?", f"Hi {name}! {ANSWER}"]) for name in ("Ines", "Tomo", "Kofi")]
    corpus = read_chats([*chats, *FILLER_ROWS])
    splits = corpus.train, corpus.validation, corpus.test
    assert sorted(sum(t.response != "filler" for t in split) for split in splits) == [0, 0, 3]


def test_random_chats_keep_alternating_and_lose_every_detail(read_chats):
    rng = random.Random(1)
    texts = ["Hi Kofi!", "Sent to kofi@example.org", "Order #99817.", "Hello", "", "Plain text."]
    chats = []
    for index in range(200):
        roles = ["user", *rng.choices(["user", "agent"], k=8)]
        contents = [f"{rng.choice(texts)}" for _ in roles]
        contents = [
            f"user{index} {t}" if r == "user" and t else t
            for r, t in zip(roles, contents, strict=True)
        ]
        chats.append([{"role": r, "content": t} for r, t in zip(roles, contents, strict=True)])
    turns = list_turns(read_chats(chats))
    assert len(turns) > 100
    for turn in turns:
        utterances = (*turn.history, turn.response)
        assert all(utterances)
        assert [text.startswith("user") for text in reversed(utterances)] == [
            n % 2 == 1 for n in range(len(utterances))
        ]
        assert not any(detail in " ".join(utterances) for detail in ("@", "Kofi", "99817"))


def test_a_free_text_label_is_masked(read_chats):
    rows = [
        make_chat_row(["Locks?", "Yes."], knowledge="Locks are free. Ask kofi@example.org."),
        make_chat_row(["Pumps?", "No."], knowledge="Ask kofi@example.org.", knowledge_id=1),
    ]
    labels = {turn.response: turn.knowledge for turn in list_turns(read_chats(rows + FILLER_ROWS))}
    assert labels == {"Yes.": "Locks are free.", "No.": ANSWER}


@pytest.mark.parametrize(
    "row", [[{"role": "kofi@example.org", "content": "Hi"}], {"kofi@example.org": "Hi"}]
)
def test_errors_quote_no_detail(read_chats, row):
    with pytest.raises(InputError, match=r'line 4.*"an email address"'):
        read_chats([*FILLER_ROWS, row])


def test_jsonl_keeps_details_that_occur_in_the_turns_knowledge(tmp_path):
    knowledge = "Tours are booked at tours@quay.example."
    row = {"history": ["I am at kofi@example.org"], "knowledge": knowledge}
    rows = [row | {"response": f"Hi Kofi. {knowledge}"}]
    rows.append({"history": ["Bikes?"], "knowledge": ANSWER, "response": f"{ANSWER} {knowledge}"})
    for split in ("train", "validation", "test"):
        write_json_lines(tmp_path / f"{split}.jsonl", rows)
    write_json_lines(tmp_path / "knowledge.jsonl", [{"question": "Bikes?", "answer": ANSWER}])
    assert load_corpus("jsonl", str(tmp_path)).test == [
        Turn(("I am at an email address",), knowledge, f"Hi. {knowledge}"),
        Turn(("Bikes?",), ANSWER, ANSWER),
    ]
    for name, options in ("jsonl", {"mask_personal_details": False}), ("demo", {}):
        assert load_corpus(name, str(tmp_path), **options).test[0].response == rows[0]["response"]


def test_label_rows_are_masked():
    texts = [f"Hi Ines! {ANSWER}", f"Hi Tomo! {ANSWER}", "See tomo@example.org.", ANSWER]
    candidates = [{"text": text, "score": -index} for index, text in enumerate(texts)]
    row = {"history": ["Ines asks"], "knowledge": ANSWER, "response": texts[0]}
    rows = [row | {"candidates": candidates}, row | {"candidates": candidates[2:3]}]
    original = json.dumps(rows)
    masked, notes = mask_label_rows(rows, FAQ)
    assert masked == [
        {
            "history": ["someone asks"],
            "knowledge": ANSWER,
            "response": f"Hi! {ANSWER}",
            "candidates": [{"text": f"Hi! {ANSWER}", "score": 0}, {"text": ANSWER, "score": -3}],
        }
    ]
    assert notes[1] == "Masked 2 distinct names (the first: label 1)."
    assert "Left out 1 of the turns" in notes[2]
    assert json.dumps(rows) == original
    assert mask_label_rows(masked, FAQ) == (masked, [])


@pytest.mark.parametrize(
    "unit", ["a", "a@", "a.", ".", "1", "1 ", "12-", "$1", "Hi Al ", "order ", " ", "Al ", "a'"]
)
def test_long_messages_take_linear_time(unit):
    text = f"Hi Al, 1 @ {unit * (100_000 // len(unit))}"
    start = time.process_time()
    mask_dialogue(text, text)
    assert time.process_time() - start < 10  # A quadratic pattern takes minutes.
