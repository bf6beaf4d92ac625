"""What the DBC tab says of a run, and tells the user to fix."""

import csv
import re

import pytest

from tests.helpers import NO_SCORE
from tests.tensorboard.browser import BROWSER_TEST, expect
from tests.tensorboard.runs import FORMULAS, HOSTILE

pytestmark = [*BROWSER_TEST, pytest.mark.filterwarnings(NO_SCORE)]


def test_each_verdict_says_what_became_of_the_weights(view):
    expected = {
        "unrestored": "last epoch, 5. Epoch 1 was the best, but restore_best_weights was off.",
        "nothing": "Learned nothing.",
        "lost": "Diverged.",
        "weak": "Cannot tell.",
    }
    for run, text in expected.items():
        view.show(run)
        expect(view.find("#verdict")).to_contain_text(text)
        if run != "weak":
            expect(view.find("#verdict, #slider")).not_to_contain_text(["kept"])


def test_a_nan_loss_is_named_though_the_predictions_are_sound(view):
    view.show("nan_loss")
    expect(view.find("#verdict")).to_contain_text("Diverged.")
    expect(view.find("#alarm")).to_contain_text("not been a finite number since epoch 1")
    expect(view.find("#sentence")).to_be_empty()


def test_keras_own_stopper_is_named_with_the_epoch_that_it_restored(view):
    view.show("keras")
    expect(view.find("#verdict")).to_contain_text("Keras's EarlyStopping, on loss, kept epoch 2.")
    expect(view.find("#metric-chart .final-label")).to_have_text("the model's weights")


def test_figures_of_weights_that_were_not_restored_are_marked_so(view):
    view.show("unstopped")
    expect(view.find("#assessment h3")).to_contain_text("at epoch 3")
    expect(view.find("#final")).to_contain_text("The model has the weights of epoch 6 instead")


def test_a_last_epoch_that_is_only_as_good_is_not_called_the_best(view):
    view.show("sparse")
    expect(view.find("#verdict")).to_contain_text("last epoch, 20, and none was clearly better")


def test_the_epoch_and_the_estimate_are_the_reports_to_the_digit(view):
    report = view.show("digits").callback.report()
    assessment = report.assessment
    low, high = assessment.intervals["accuracy"]
    expect(view.find("#verdict")).to_contain_text(f"kept epoch {report.best_epoch + 1}.")
    expect(view.find("#sentence")).to_have_text(report.sentence)
    expect(view.find("#certainty .said")).to_have_text(assessment.sentence)
    expect(view.find("#estimate dd")).to_have_text(f"{assessment.accuracy:.1%}")
    expect(view.find("#baseline dd")).to_have_text(f"{assessment.baseline['accuracy']:.1%}")
    expect(view.find("#interval")).to_have_text(
        f"90% interval on new samples{low:.1%} to {high:.1%}"
    )


def test_the_training_error_says_that_it_is_balanced(view):
    view.show("digits")
    expect(view.find("#dbc_risk .values")).to_contain_text("training error, balanced by class")


def test_with_no_folds_there_is_no_estimate_and_the_page_names_the_argument(view):
    history = view.show("alone").history
    expect(view.find("#assessment .said")).to_contain_text("folds=5")
    expect(view.find("#estimate, #certainty")).to_have_count(0)
    expect(view.find("#metric-chart h3")).to_contain_text("hits")
    expect(view.find("#metric-chart data")).to_have_text(f"{history['hits'][-1]:.3f}")


@pytest.mark.parametrize(
    ("name", "absent", "suspect"),
    [
        ("number", "#dbc_risk, #pair-list", r"Row 5: given 4\d\.\d+, predicted"),
        ("numbers", "#dbc_risk, #dbc, #pair-list", r"Row 5, target 0: given 4\d"),
        ("positions", "#dbc_risk, #dbc, #pair-list", "Row 7, position 2: labelled class 1"),
    ],
)
def test_other_tasks_show_only_the_panels_that_have_a_meaning(view, name, absent, suspect):
    assessment = view.show(name).callback.report().assessment
    expect(view.find("#certainty .said")).to_have_text(assessment.sentence)
    assert view.find("#estimate dd").inner_text() in assessment.sentence
    expect(view.find("#metric-chart .line.folds")).to_have_count(1)
    expect(view.find("#suspects li").first).to_contain_text(re.compile(suspect))
    expect(view.find(f"{absent}, #confusions").filter(visible=True)).to_have_count(0)
    expect(view.find("#boundary")).to_be_visible(visible=name == "number")


def test_a_stream_has_suspects_without_row_numbers(view):
    view.show("stream")
    expect(view.find("#suspects li")).to_have_count(6)
    expect(view.find("#suspects li").first).to_contain_text("A sample: labelled")


def test_a_run_from_a_remote_folder_is_whole(view):
    run = view.show("remote")
    expect(view.find("#verdict")).to_contain_text(f"kept epoch {run.kept + 1}")
    expect(view.find("#slider output")).to_have_text("Epoch 2 of 3 (kept)")
    expect(view.find("#plane canvas")).to_have_count(1)


def test_a_suspects_text_stays_text(view):
    view.show("text")
    expect(view.find("#suspects q")).to_have_text(HOSTILE)
    expect(view.find("img")).to_have_count(0)


def test_the_boundary_picture_has_both_its_classes_in_every_epoch_that_has_one(view):
    view.show("digits")
    for epoch in (1, 2, 4, 8):
        view.find("#slider input").fill(str(epoch - 1))
        expect(view.find("#set-plane .note")).to_contain_text(f"predictions of epoch {epoch} ")
        expect(view.find("#set-plane .why")).to_have_count(0)


@pytest.mark.parametrize(("name", "best", "last"), [("unstopped", 3, 6), ("keras", 1, 3)])
def test_the_best_and_the_last_epoch_have_their_own_pictures(view, name, best, last):
    view.show(name)
    expect(view.find("#plane .note")).to_contain_text(f"predictions of epoch {best} ")
    view.find("#slider input").fill(str(last - 1))
    expect(view.find("#set-plane .note")).to_contain_text(f"predictions of epoch {last} ")
    expect(view.find(".other-epoch")).to_have_count(0)


def test_another_epochs_picture_is_said_to_be_so(view):
    view.show("unstopped")
    view.find("#slider input").fill("4")
    expect(view.find(".other-epoch")).to_have_text("Epoch 5 has no picture, so this is epoch 4's.")


def test_a_confused_pair_shows_both_classes_and_a_confused_row_or_says_why_not(view):
    for place, pair in enumerate(view.show("digits").callback.report().confusions[:3]):
        view.find("#confusions button").nth(place).click()
        name = "class {} and class {}".format(*pair)
        expect(view.find("#plane h3")).to_have_text(f"Boundary between {name}")
        expect(view.find("#plane canvas")).to_have_count(1)
        expect(view.find("#plane .why")).to_have_count(0)
        expect(view.find("#plane .note")).to_contain_text("The crossed one is labelled")
    view.show("absent")
    expect(view.find("#confusions button").filter(has_text="class 2")).to_have_count(0)
    expect(view.find("#confusions")).to_contain_text("class 2 was not predicted")


def test_suspects_have_a_count_and_scores_and_are_wrong(view):
    run = view.show("digits")
    rows = [int(row) for row in re.findall(r"Row (\d+):", view.find("#suspects").inner_text())]
    expect(view.find("#suspects p").first).to_contain_text(f"About {run.suspects.n_wrong} of 500")
    assert len(rows) == run.suspects.n_wrong
    assert len(set(rows) & set(run.wrong)) > 0.9 * len(rows) > 90
    scores = [float(score) for score in view.find("#suspects data").all_inner_texts()]
    assert scores == sorted(scores, reverse=True)
    expect(view.find("#suspects canvas")).to_have_count(24)


def test_without_log_rows_suspects_are_numbers_and_the_page_says_how_to_see_more(view):
    view.show("private")
    rows = view.find("#suspects li div").all_inner_texts()
    assert sorted(rows) == [f"Row {row}" for row in range(6)]
    expect(view.find("#suspects")).to_contain_text("pass DBCCallback(log_rows=True)")
    expect(view.find("#suspects canvas, #images")).to_have_count(0)


def test_runs_that_are_clean_or_useless_have_no_suspects(view):
    expected = {
        "a": "Cannot tell, because the fit had neither folds nor validation data",
        "clean": "No validation label looks wrong",
        "nothing": "Cannot tell, because the held-out predictions are too few, or no better",
        "lost": "Cannot tell, because there are no held-out predictions for this epoch",
    }
    for run, text in expected.items():
        view.show(run)
        expect(view.find("#suspects")).to_contain_text(text)
        expect(view.find("#suspects li, #suspects button")).to_have_count(0)


def test_the_csv_file_is_named_after_its_run_and_holds_no_formula(view):
    view.show("relabelled")
    with view.page.expect_download() as download:
        view.find("#suspects button").click()
    assert download.value.suggested_filename == "suspect_labels_relabelled_train.csv"
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        found = {(int(r["row"]), r["given"], r["suggested"]) for r in csv.DictReader(file)}
    assert found == {(i, f"'{FORMULAS[(i + 1) % 3]}", f"'{FORMULAS[i % 3]}") for i in range(6)}


def test_the_table_says_why_runs_do_not_compare_and_what_to_do(view):
    view.show("clean")
    expected = {
        "poor": "Cannot say: no folds",
        "private": "Cannot say: other labels",
        "digits": "Cannot say: different data",
        "old": "Cannot say: another release",
    }
    for run, text in expected.items():
        expect(view.row(run)).to_contain_text(text)
    expect(view.find("#remedies")).to_contain_text("Train with DBCCallback(folds=5)")


def test_runs_of_format_3_keep_their_ranking(view):
    view.show("release_3_kept")
    expect(view.find("#ranking")).to_contain_text("Too close to tell from it: release_3_level/")
    expect(view.row("release_3_improving")).to_contain_text("Worse by 21.3 points")
