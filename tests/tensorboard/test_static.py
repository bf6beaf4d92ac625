"""The DBC tab, in real TensorBoard and a real browser."""

import re
import shutil
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.datasets import load_digits

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning
from keras_dbc.tensorboard import schema, summaries
from keras_dbc.tensorboard.events import EventFile
from tests.helpers import NO_SCORE, SetWeights, blobs, nearest_centre
from tests.release_1.write_fixtures import STORED
from tests.release_2.write_fixtures import STORED as STORED_2
from tests.tensorboard.browser import BROWSER_TEST, browser, expect, open_tab, tensorboard

HOSTILE = '<img src=x onerror="console.error(1)">'
GOOD = nearest_centre(64, 3)
POOR = [GOOD[0], GOOD[1] + np.array([130, 0, 0])]

pytestmark = [*BROWSER_TEST, pytest.mark.filterwarnings(NO_SCORE)]


def fit(folder, epochs, script=(), stops=True, seed=0, split=0.0, shuffled=False, **options):
    x, y = blobs(90, 64, 3, seed)
    y = np.random.default_rng(0).permutation(y) if shuffled else y
    keras.utils.set_random_seed(epochs)
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(3)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    callback = DBCCallback(**{"n_pairs": 18, **options}, n_neighbors=3, log_dir=folder)
    stopper = DBCEarlyStopping(patience=epochs, verbose=0)
    callbacks = [SetWeights(script)] * bool(script) + [callback] + [stopper] * stops
    options = {"batch_size": 30, "validation_split": split, "verbose": 0}
    history = model.fit(x.reshape(-1, 8, 8, 1), y, epochs=epochs, callbacks=callbacks, **options)
    return SimpleNamespace(history=history.history, callback=callback, kept=stopper.best_epoch)


def fit_digits(folder):
    x, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    wrong = np.flatnonzero(rng.random(len(y)) < 0.3)
    y[wrong] = (y[wrong] + rng.integers(1, 10, len(wrong))) % 10
    keras.utils.set_random_seed(0)
    stack = [
        layers.Flatten(),
        layers.Dense(256, "relu"),
        layers.Dense(256, "relu"),
        layers.Dense(10, "softmax"),
    ]
    model = keras.Sequential([keras.Input((8, 8, 1)), *stack])
    model.compile(
        keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    callback, stopper = DBCCallback(log_dir=folder), DBCEarlyStopping(verbose=0)
    options = {"epochs": 30, "validation_split": 0.1, "shuffle": False, "verbose": 0}
    history = model.fit(x.reshape(-1, 8, 8, 1) / 16, y, callbacks=[callback, stopper], **options)
    return SimpleNamespace(
        history=history.history, callback=callback, kept=stopper.best_epoch, wrong=wrong
    )


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    root = tmp_path_factory.mktemp("logs")
    runs = {
        "a": fit(root / "a", 110, class_names=[HOSTILE, "two", "three"]),
        "poor": fit(root / "poor", 2, [POOR]),
        "split": fit(root / "split", 2, [GOOD], split=0.1),
        "sparse": fit(root / "sparse", 20, [GOOD], stops=False, seed=1, pictures=False, every=3),
        "alone": fit(root / "alone", 3, [GOOD], n_pairs=0),
        "digits": fit_digits(root / "digits"),
    }
    with pytest.warns(DBCWarning, match="diverged"):
        runs["<b>"] = fit(root / "<b>", 7, [GOOD] * 5 + [[np.nan * w for w in GOOD]])
    with pytest.warns(DBCWarning, match="cannot tell"):
        fit(root / "weak", 2, shuffled=True)
    (file,) = (root / "a/train").iterdir()
    (root / "cut/train").mkdir(parents=True)
    (root / "cut/train" / file.name).write_bytes(file.read_bytes()[: file.stat().st_size // 5])
    newer = summaries.record(schema.RUN_TAG, {"version": schema.FORMAT_VERSION + 1})
    (events := EventFile(str(root / "newer"))).write(summaries.serialize([newer]), 0)
    events.flush()
    shutil.copytree(STORED / "logs", root / "old")
    shutil.copytree(STORED_2 / "logs", root / "release_2")
    return root, runs


LOADERS = {"fast": ["--load_fast=true"], "python": ["--load_fast=false", "--path_prefix=/a/b"]}


@pytest.fixture(scope="module")
def server(logs, request):
    with (
        tensorboard(logs[0], *LOADERS[getattr(request, "param", "fast")]) as url,
        browser() as (page, problems),
    ):
        yield url, page, problems


@pytest.fixture
def view(server, logs):
    url, page, problems = server
    page.goto("about:blank")
    tab = open_tab(page, url)
    expect(tab.locator("select option")).to_have_count(13)

    def show(run):
        tab.locator("select").select_option(f"{run}/train")
        expect(tab.locator("#details")).to_have_attribute("data-shown", re.compile(f"^{run}/"))
        return logs[1].get(run)

    problems.clear()
    yield SimpleNamespace(page=page, tab=tab, find=tab.locator, show=show, problems=problems)
    assert not problems


def assert_reads(view, history, epoch):
    expect(view.find("#slider output")).to_contain_text(f"Epoch {epoch + 1} of")
    for key in ("dbc", "dbc_risk", "dbc_bend", "accuracy", "loss"):
        text = view.find(f"#{key} output").inner_text().replace("–", "nan")
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        assert value == pytest.approx(history[key][epoch], abs=5.1e-4, nan_ok=True)


@pytest.mark.parametrize("server", LOADERS, indirect=True)
def test_every_epoch_of_a_long_run_shows_and_names_stay_text(view):
    run = view.show("a")
    expect(view.find("#slider input")).to_have_attribute("max", "109")
    expect(view.find("#verdict")).to_contain_text(f"kept epoch {run.kept + 1}")
    assert view.find("#dbc_risk .curve").get_attribute("d").count("L") == 109
    for epoch in (77, 109):
        view.find("#slider input").fill(str(epoch))
        assert_reads(view, run.history, epoch)
        expect(view.find("#details")).to_have_attribute("data-shown", f"a/train:{epoch + 1}")
        valid = np.isfinite(run.callback.results[epoch].scores).sum()
        expect(view.find("#histogram")).to_contain_text(f"{valid} of 18 sets")
    expect(view.find("#confusions")).to_contain_text(HOSTILE)
    expect(view.find("img, b")).to_have_count(0)
    expect(view.find("#images canvas")).to_have_count(9)


def test_overfitting_is_named_beside_its_validation_curves_and_wrong_labels(view):
    run = view.show("digits")
    expect(view.find("#verdict")).to_contain_text(
        f"Overfitting. DBCEarlyStopping kept epoch {run.kept + 1}"
    )
    for key in ("accuracy", "loss"):
        assert (
            view.find(f"#{key} .reference").get_attribute("d").count("L")
            == len(run.history[key]) - 1
        )
    expect(view.find("#accuracy .values")).to_contain_text(
        f"{run.history['val_accuracy'][run.kept]:.1%}"
    )
    expect(view.find("#suspects canvas")).to_have_count(8)
    assert set(map(int, re.findall(r"Row (\d+):", view.find("#suspects").inner_text()))) <= set(
        run.wrong
    )


def test_a_confused_pair_shows_its_own_boundary(view):
    confusions = view.show("digits").callback.report().confusions
    for place in (1, 0):
        name = "class {} and class {}".format(*confusions[place])
        view.find("#confusions button").nth(place).get_by_text(name).click()
        expect(view.find("#plane h3")).to_have_text(f"Boundary between {name}")
        colours = view.find("#plane .swatch").evaluate_all(
            "all => all.map(s => s.style.background)"
        )
        assert len(set(colours)) == len(colours) > 1
    view.show("poor")  # it predicts class 0 for rows of the others
    expect(view.find("#plane .wrong").first).to_be_attached()
    view.show("split")
    expect(view.find("#plane .wrong")).to_have_count(0)


def test_epochs_that_were_not_measured(view):
    run = view.show("sparse")
    expect(view.find("#dbc_risk .measured")).to_have_count(8)
    expect(view.find("#slider output")).to_have_text("Epoch 20 of 20 (best)")
    chart = view.find("#accuracy svg")
    width = chart.bounding_box()["width"]
    chart.click(position={"x": width * (44 + 278 * 4.5 / 20) / 330, "y": 50})
    assert_reads(view, run.history, 4)
    expect(view.find("#slider output")).to_contain_text(
        "was not measured. The cards below are from epoch 4"
    )
    expect(view.find("#plane")).to_contain_text("pictures=False")
    assert "kept" not in view.find("main").inner_text()


def test_the_table_says_which_run_is_better_or_why_it_cannot(view):
    view.show("a")
    expected = {
        "poor": "likely worse: risk is higher",
        "split": "cannot say: another split",
        "sparse": "cannot say: different data",
        "old": "cannot say: risk is from another release",
    }
    rows = view.find("#comparison tr")
    for name, text in expected.items():
        expect(rows.filter(has_text=f"{name}/train")).to_contain_text(text)
    expect(rows.filter(has_text="weak/train").locator("mark")).to_have_text("weak")
    expect(view.find("#dbc_risk .values")).to_contain_text("split/train")


def test_values_of_overlaid_runs_by_hover_and_by_keyboard(view, logs):
    view.show("split")
    other, value = (
        logs[1]["a"].history["dbc_risk"],
        view.find("#dbc_risk .values li").filter(has_text=re.compile("^a/")),
    )
    view.find("#dbc_risk svg").hover(position={"x": 1, "y": 50})
    expect(value).to_contain_text(f"{other[0]:.3f}")
    view.find("#dbc_risk svg").press("ArrowRight")
    expect(value).to_contain_text(f"{other[1]:.3f}")


def test_a_reload_or_a_link_restores_the_view(view):
    view.show("poor")
    view.find("#slider input").fill("0")
    view.find("#comparison tr").filter(has_text="<b>/train").locator("input").uncheck()
    link = view.page.url
    for reopen in (view.page.reload, lambda: (view.page.goto("about:blank"), view.page.goto(link))):
        reopen()
        expect(view.find("#details")).to_have_attribute("data-shown", "poor/train:1")
        expect(
            view.find("#comparison tr").filter(has_text="<b>/train").locator("input")
        ).not_to_be_checked()
        expect(view.find("#dbc_risk .values")).not_to_contain_text("<b>")


def test_switching_runs_while_the_server_is_unreachable_clears_the_details(view):
    view.show("a")
    view.page.route("**/plugin/dbc/**", lambda route: route.abort())
    view.find("select").select_option("poor/train")
    expect(view.find("#error")).to_contain_text("Cannot load")
    expect(view.find("#details > *")).to_have_count(0)
    view.page.unroute("**/plugin/dbc/**")
    expect(view.find("#details")).to_have_attribute("data-shown", "poor/train:2")
    view.problems[:] = [problem for problem in view.problems if "ERR_FAILED" not in str(problem)]


def test_a_run_of_risk_alone_shows_nothing_of_a_boundary(view):
    run = view.show("alone")
    expect(view.find("#dbc_risk output")).to_have_text(f"{run.history['dbc_risk'][-1]:.3f}")
    expect(view.find("#confusions li")).to_have_count(3)
    expect(view.find("#dbc, #dbc_bend, #plane, #histogram, #matrix")).to_have_count(0)


def test_diverged_weights(view):
    run = view.show("<b>")
    expect(view.find("#verdict")).to_contain_text("Measurements failing")
    expect(view.find("#sentence")).to_contain_text("since epoch 6")
    view.find("#slider input").fill("5")
    assert_reads(view, run.history, 5)
    expect(view.find("#histogram")).to_contain_text("No set has a score")
    expect(view.find("#slider")).not_to_contain_text("NaN")


@pytest.mark.parametrize("server", LOADERS, indirect=True)
def test_logs_that_are_old_cut_short_or_too_new(view, logs):
    view.show("old")
    expect(view.find("#verdict")).to_contain_text("Still improving. DBCEarlyStopping kept epoch 6")
    expect(view.find("#plane .crossing")).to_have_count(3)
    expect(view.find("#images canvas")).to_have_count(9)
    expect(view.find("#matrix canvas, #histogram svg")).to_have_count(2)
    view.show("release_2")
    expect(view.find("#verdict")).to_contain_text("Getting worse. DBCEarlyStopping kept epoch 2")
    expect(view.find("#confusions li")).to_have_count(3)
    view.show("cut")
    view.find("#slider input").fill("9")
    assert_reads(view, logs[1]["a"].history, 9)
    view.find("select").select_option("newer")
    expect(view.find("#warning")).to_contain_text("format 4. Upgrade")
