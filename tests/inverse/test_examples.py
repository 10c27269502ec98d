import io

from examples import apportionment, disaggregation, sleep_stages, unmixing


def scores_of(example, **settings):
    scores, figure = example.run(**settings)
    figure.savefig(io.BytesIO(), dpi=30)
    return scores


def test_unmixing_beats_least_squares_and_covers():
    scores = scores_of(unmixing, side=16)
    assert scores["error of the shares"] < scores["error of least squares"] / 3
    assert 0.85 < scores["cover of 90% intervals"] < 0.95


def test_learning_the_profiles_improves_the_apportionment():
    exact_error, exact_cover, error, cover = scores_of(apportionment).values()
    assert error < exact_error
    assert exact_cover < 0.7 < cover


def test_disaggregation_finds_each_start():
    scores = scores_of(disaggregation)
    assert scores["share of energy assigned rightly"] > 0.95
    assert scores["share of starts found to the minute"] == 1
    assert scores["false starts"] == 0


def test_sleep_stages_gain_from_the_whole_night():
    scores = scores_of(sleep_stages, epochs=400)
    assert scores["accuracy"] > max(0.9, scores["accuracy from each epoch alone"] + 0.1)
    assert abs(scores["mean confidence"] - scores["accuracy"]) < 0.05
