import pytest

from ra2fd_jax.answering.antonyms import find_antonyms
from ra2fd_jax.answering.near_misses import is_counterpart, is_near_miss
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.selection.entries import group_entries


def build_entry(question, answer):
    return group_entries([Snippet(question, answer)])[0]


@pytest.mark.parametrize(
    ("entry_question", "answer", "near_miss", "paraphrase"),
    [
        ("When do you open?", "At 9 am.", "When do you close?", "What's the opening time?"),
        ("When do you open?", "At 9 am.", "How late are you open?", "How early do you open?"),
        ("What is the top dose at most?", "4 pills.", "The minimum dose?", "The maximum dose?"),
        ("How do I enable alerts?", "Tick the box.", "How do I turn alerts off?", "Turn on alerts"),
        ("How do I lock it?", "Press the key.", "How do I unlock it?", "Can it be locked?"),
        ("Is it refundable?", "Yes.", "Is it non-refundable?", "Is my fare refundable?"),
        ("Do you ship in May or June?", "Yes.", "Do you ship in July?", "Any June shipping?"),
        ("Does Windows 10 work?", "Yes.", "Does Windows 11 work?", "Does Windows work?"),
        ("Does it work with Slack?", "Yes.", "Does it work with Jira?", "Can I use it with Slack?"),
        ("Do you ship to Peru?", "No, just to Chile.", "Do you ship to Cuba?", "Ship to Chile?"),
        ("Does it run on Mac?", "Yes.", "does it run on linux", "Does it run on OSX?"),
        ("How do I invite a user?", "Open Team.", "How do I remove a user?", "Can I add a user?"),
        ("How do I cancel?", "Open Billing.", "How do I renew?", "How do I stop it renewing?"),
        ("What is the fare?", "Adults pay 9 euros.", "The student fare?", "How much is it?"),
        ("Are pets allowed?", "Yes, they are.", "Are pets banned?", "Are pets welcome?"),
        ("Is there wifi?", "Wifi is free.", "What's the wifi password?", "Can I get online?"),
        ("What does lunch cost?", "It is 9 euros.", "When is lunch?", "Is lunch expensive?"),
        ("What is the room rate?", "A room is $80.", "How many rooms are there?", "Room prices?"),
    ],
)
def test_near_miss_is_told_from_a_paraphrase(entry_question, answer, near_miss, paraphrase):
    entry = build_entry(entry_question, answer)
    assert is_near_miss(near_miss, entry)
    assert not is_near_miss(paraphrase, entry)
    assert not is_near_miss(entry_question, entry)


@pytest.mark.parametrize(
    ("entry_question", "answer", "question"),
    [
        ("When do you open?", "From 9 am to 5 pm.", "When do you close?"),
        ("How do I enable alerts?", "Enable or disable them in Settings.", "Turn off alerts"),
        ("Are you open on Monday?", "We open every day.", "Are you open on Sunday?"),
        ("Is the car park open?", "It is.", "Is a car park close to you?"),
        ("Are pets allowed?", "Pets must stay at home.", "Are pets banned?"),
        ("Is there wifi?", "There is no wifi.", "What's the wifi password?"),
        ("Can I read it without registering?", "Use the link.", "Can unregistered users read it?"),
    ],
)
def test_entry_that_covers_both_alternatives_is_no_near_miss(entry_question, answer, question):
    assert not is_near_miss(question, build_entry(entry_question, answer))


def test_counterpart_has_the_opposite_term():
    opening = build_entry("When does the shop open?", "At 9 am.")
    question = "What time does the shop shut?"
    assert is_counterpart(question, opening, build_entry("When does the shop close?", "At 5 pm."))
    assert not is_counterpart(question, opening, build_entry("Where is the shop?", "In town."))


def test_antonyms_are_inflected():
    assert find_antonyms("closing") == ["opening"]
    assert find_antonyms("minimum") == ["maximum"]
    assert find_antonyms("wifi") == []
