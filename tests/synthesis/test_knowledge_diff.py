import dataclasses

from ra2fd_jax.data.records import Snippet
from ra2fd_jax.synthesis.knowledge_diff import diff_knowledge
from tests.synthesis.hotel_faq import FAQ


def test_entries_are_matched_by_content():
    retyped = Snippet(FAQ[0].question.upper(), FAQ[0].answer, "maple inn", id="9")
    changed = Snippet(FAQ[1].question, "No wifi.", "Maple Inn")
    added = Snippet(FAQ[1].question, "Yes.", "Reed Hotel")
    diff = diff_knowledge(FAQ, [*FAQ[:2:-1], added, changed, retyped, retyped])
    assert (diff.added, diff.changed, diff.removed) == ([added], {changed: FAQ[1]}, [FAQ[2]])
    assert str(diff) == "1 added, 1 changed, 1 removed, 10 kept"
    assert not diff_knowledge(FAQ, FAQ[::-1])


def test_new_url_or_paraphrase_is_a_change_that_keeps_the_entry():
    linked = dataclasses.replace(FAQ[0], url="/parking")
    paraphrased = dataclasses.replace(FAQ[1], paraphrases=("Internet?",))
    assert diff_knowledge(FAQ, [linked, *FAQ[1:]])
    diff = diff_knowledge(FAQ, [linked, paraphrased, *FAQ[2:]])
    assert str(diff) == "0 added, 0 changed, 0 removed, 12 kept (2 with other paraphrases or URLs)"
    assert diff.find_entries_needing_questions() == [paraphrased]


def test_rows_that_stop_sharing_an_answer_need_new_questions():
    row = dataclasses.replace(FAQ[0], question="Any garage?")
    changed_row = dataclasses.replace(row, answer="There is no garage.")
    diff = diff_knowledge([*FAQ, row], [*FAQ, changed_row])
    assert diff.find_entries_needing_questions() == [changed_row, FAQ[0]]
