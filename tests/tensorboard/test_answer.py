"""What the DBC tab says of a run, and tells the user to fix."""

import csv
import re

import pytest

from tests.helpers import NO_SCORE
from tests.tensorboard.browser import BROWSER_TEST, expect
from tests.tensorboard.runs import FORMULAS

pytestmark = [*BROWSER_TEST, pytest.mark.filterwarnings(NO_SCORE)]


def test_each_verdict_says_what_became_of_the_weights(view):
    expected = {
        "unrestored": "Getting worse. Epoch 1 was the best, but restore_best_weights was off.",
        "sparse": "The last, epoch 20, was the best.",
        "nothing": "Learned nothing.",
        "lost": "Diverged.",
        "weak": "Cannot tell.",
    }
    for run, text in expected.items():
        view.show(run)
        expect(view.find("#verdict")).to_contain_text(text)
        if run != "weak":
            assert "kept" not in view.find("main").inner_text().split("What to fix")[0]


def test_the_assessment_is_the_reports(view):
    assessment = view.show("digits").callback.report().assessment
    expect(view.find("#assessment p")).to_have_text(assessment.sentence)
    expect(view.find("#assessment dd").first).to_contain_text(f"{assessment.training_accuracy:.1%}")


def test_a_metric_of_any_name_is_drawn(view):
    history = view.show("alone").history
    expect(view.find("#metric-0 h3")).to_contain_text(f"hitsepoch 3: {history['hits'][-1]:.3f}")


def test_a_confused_pair_shows_both_classes_or_says_why_not(view):
    for place, pair in enumerate(view.show("digits").callback.report().confusions[:3]):
        view.find("#confusions button").nth(place).click()
        name = "class {} and class {}".format(*pair)
        expect(view.find("#plane h3")).to_have_text(f"Boundary between {name}")
        expect(view.find("#plane canvas")).to_have_count(1)
        expect(view.find("#plane .why")).to_have_count(0)
    view.show("absent")
    view.find("#confusions button").filter(has_text="class 2").first.click()
    expect(view.find("#plane .why")).to_contain_text("predicts class 2 for none of the rows")


def test_suspects_have_a_count_and_scores_and_are_wrong(view):
    wrong = view.show("digits").wrong
    rows = [int(row) for row in re.findall(r"Row (\d+):", view.find("#suspects").inner_text())]
    expect(view.find("#suspects p").first).to_contain_text(f"{len(rows)} of 1,024 measured labels")
    assert len(set(rows) & set(wrong)) > 0.95 * len(rows) > 200
    scores = [float(score) for score in view.find("#suspects data").all_inner_texts()]
    assert scores == sorted(scores, reverse=True)
    expect(view.find("#suspects canvas")).to_have_count(24)


def test_without_log_rows_suspects_are_numbers_and_the_page_says_how_to_see_more(view):
    view.show("relabelled")
    expect(view.find("#suspects li")).to_have_count(6)
    expect(view.find("#suspects")).to_contain_text("Row 0: labelled")
    expect(view.find("#suspects")).to_contain_text("pass DBCCallback(log_rows=True)")
    expect(view.find("#suspects canvas, #images")).to_have_count(0)


def test_runs_that_are_clean_or_useless_have_no_suspects(view):
    expected = {
        "a": "No measured label looks clearly wrong",
        "nothing": "Cannot tell, because the model is no better than a constant guess",
        "lost": "Cannot tell, because the model's predictions could not be measured",
    }
    for run, text in expected.items():
        view.show(run)
        expect(view.find("#suspects")).to_contain_text(text)
        expect(view.find("#suspects li, #suspects button")).to_have_count(0)


def test_the_csv_file_holds_no_formula(view):
    view.show("relabelled")
    with view.page.expect_download() as download:
        view.find("#suspects button").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        found = {(int(r["row"]), r["given"], r["suggested"]) for r in csv.DictReader(file)}
    assert found == {(i, f"'{FORMULAS[(i + 1) % 3]}", f"'{FORMULAS[i % 3]}") for i in range(6)}


def test_the_table_says_which_run_is_better_or_what_to_do(view):
    view.show("alone")
    expected = {
        "poor": re.compile(r"Worse by [\d.]+ points, over 95% sure"),
        "unrestored": "Too close to call",
        "split": "Cannot say: another split",
        "relabelled": "Cannot say: other labels",
        "sparse": "Cannot say: different data",
        "old": "Cannot say: another release",
        "lost": "Cannot say: no epoch to keep",
    }
    for run, text in expected.items():
        expect(view.row(run)).to_contain_text(text)
    expect(view.find("#remedies")).to_contain_text("another split. Train both on the same rows")
    expect(view.find("#best")).to_contain_text("runs that compare")
