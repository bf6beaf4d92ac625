"""The runs of the stopping benchmark, by kind of data."""

from typing import NamedTuple

SMALL, TABLES, TEXT = "Tables of up to 1,000 rows", "Larger and mixed tables", "Text"
SIGNALS, GREY, PHOTOS = "Series and audio", "Small grey images", "Photos"
FROZEN, TUNED = "Frozen ResNet-18", "Fine-tuning"
WEIGHTS, GROUPS = "Class weights", "Grouped rows"
KINDS = (TEXT, SMALL, TABLES, SIGNALS, GREY, PHOTOS, FROZEN, TUNED, WEIGHTS, GROUPS)


class Case(NamedTuple):
    """`noise` is a share of random wrong labels, or "real" for the data set's own mistakes."""

    kind: str
    data: str
    model: str  # a name in models.py, with "+dropout", "+augment", "+cosine" and so on
    noise: float | str
    epochs: int
    batch_size: int = 32
    rows: int | None = None  # of training data, if not the data set's usual number
    twist: str = ""  # a function in datasets/twists.py
    short: bool = False  # whether series are averaged down to at most 128 steps

    @property
    def name(self) -> str:
        noise = self.noise if isinstance(self.noise, str) else round(100 * self.noise)
        return f"{self.data}{self.rows or ''}-{self.model}-{noise}" + (
            self.twist and f"-{self.twist}"
        )


TUNING = [
    Case(TEXT, "trec", "bag", 0, 40),
    Case(TEXT, "trec", "bag", 0.2, 40),
    Case(TEXT, "trec", "textcnn", 0, 20),
    Case(TEXT, "trec", "textcnn", 0.2, 20),
    Case(TEXT, "trec", "lstm", 0, 20),
    Case(TEXT, "trec", "lstm", 0.3, 20),
    Case(TEXT, "trec", "tfidf", 0, 20),
    Case(TEXT, "trec", "tfidf", 0.2, 20),
    Case(TEXT, "hausa", "bag", "real", 40),
    Case(TEXT, "hausa", "textcnn", "real", 20),
    Case(TEXT, "hausa", "tfidf", "real", 20),
    Case(TEXT, "hausa", "lstm", 0, 20),
    Case(TEXT, "hausa", "bag", 0.3, 40),
    Case(TEXT, "trec", "textcnn+common", 0, 20),
    Case(TEXT, "trec", "textcnn+common", 0.2, 20),
    Case(TEXT, "trec", "bag+common", 0.2, 40),
    Case(TEXT, "hausa", "textcnn+common", 0, 20),
    Case(TEXT, "hausa", "textcnn+common", 0.3, 20),
    Case(TEXT, "sst2", "bag", 0, 40),
    Case(TEXT, "sst2", "textcnn", 0, 20),
    Case(TEXT, "sst2", "lstm", 0.2, 20),
    Case(TEXT, "sst2", "tfidf", 0, 20),
    Case(TEXT, "noisy_ag_news", "bag", "real", 40),
    Case(TEXT, "noisy_ag_news", "textcnn", "real", 20),
    Case(TEXT, "noisy_ag_news", "tfidf", "real", 20),
    Case(TEXT, "banking77", "textcnn", 0.2, 30),
    Case(TEXT, "banking77", "lstm", 0, 30),
    Case(SMALL, "wine", "mlp", 0, 150, 16),
    Case(SMALL, "wine", "mlp+cosine", 0, 150, 16),
    Case(SMALL, "wine", "mlp", 0.2, 150, 16),
    Case(SMALL, "wine", "mlp+dropout", 0.3, 150, 16),
    Case(SMALL, "cancer", "mlp", 0, 150),
    Case(SMALL, "cancer", "mlp+cosine", 0, 150),
    Case(SMALL, "cancer", "mlp", 0.2, 150),
    Case(SMALL, "cancer", "mlp+dropout", 0.3, 150),
    Case(SMALL, "glass", "mlp", 0, 150, 16),
    Case(SMALL, "glass", "mlp", 0.2, 150, 16),
    Case(SMALL, "phoneme", "mlp", 0, 150, rows=400),
    Case(SMALL, "phoneme", "mlp", 0.2, 150, rows=400),
    Case(SMALL, "teacher", "mlp", 0, 100, rows=300),
    Case(SMALL, "teacher", "mlp", 0.1, 100, rows=600),
    Case(SMALL, "clusters", "mlp", 0, 100, rows=200),
    Case(SMALL, "clusters", "mlp", 0.2, 100, rows=500),
    Case(SMALL, "ionosphere", "mlp", 0, 150, 16),
    Case(SMALL, "ionosphere", "mlp", 0.2, 150, 16),
    Case(SMALL, "letters", "mlp", 0, 100, rows=1000),
    Case(SMALL, "letters", "mlp", 0.2, 100, rows=600),
    Case(SMALL, "satellite", "mlp", 0, 100, rows=200),
    Case(SMALL, "satellite", "mlp+dropout", 0.3, 100, rows=400),
    Case(SMALL, "dna", "mlp", 0, 100, rows=300),
    Case(SMALL, "dna", "mlp", 0.2, 100, rows=600),
    Case(TABLES, "teacher", "mlp", 0, 100),
    Case(TABLES, "teacher", "mlp+dropout", 0.2, 100),
    Case(TABLES, "teacher", "mlp+cosine", 0.4, 100),
    Case(TABLES, "clusters", "mlp", 0, 100),
    Case(TABLES, "clusters", "mlp", 0.2, 100),
    Case(TABLES, "clusters", "mlp+dropout", 0.4, 100),
    Case(TABLES, "phoneme", "mlp", 0, 80, 64),
    Case(TABLES, "customers", "mixed", 0, 40),
    Case(TABLES, "customers", "mixed", 0.2, 40),
    Case(TABLES, "haystack", "mlp", 0, 40),
    Case(TABLES, "haystack", "mlp", 0.2, 40),
    Case(TABLES, "phoneme", "mlp", 0.3, 80, 64),
    Case(TABLES, "adult", "mixed", 0, 40),
    Case(TABLES, "adult", "mixed", 0.2, 40),
    Case(TABLES, "mammography", "mlp", 0, 40, 64),
    Case(TABLES, "satellite", "mlp", 0, 100),
    Case(TABLES, "satellite", "mlp", 0.2, 100),
    Case(TABLES, "satellite", "mlp+cosine", 0.4, 100),
    Case(TABLES, "letters", "mlp+cosine", 0, 100),
    Case(TABLES, "letters", "mlp+dropout", 0.2, 100),
    Case(TABLES, "letters", "mlp", 0.4, 100),
    Case(TABLES, "dna", "mlp+dropout", 0, 100),
    Case(TABLES, "dna", "mlp", 0.3, 100),
    Case(SIGNALS, "SwedishLeaf", "cnn", 0, 80),
    Case(SIGNALS, "SwedishLeaf", "mlp", 0, 120),
    Case(SIGNALS, "SwedishLeaf", "cnn", 0.2, 80),
    Case(SIGNALS, "CricketY", "cnn", 0, 60),
    Case(SIGNALS, "CricketY", "mlp", 0.2, 80),
    Case(SIGNALS, "FaceAll", "cnn", 0, 60),
    Case(SIGNALS, "FaceAll", "cnn", 0.2, 60),
    Case(SIGNALS, "Crop", "mlp", 0, 80, 64),
    Case(SIGNALS, "Crop", "cnn", 0.3, 60, 64),
    Case(SIGNALS, "spoken_digits", "cnn", 0, 30),
    Case(SIGNALS, "spoken_digits", "cnn", 0.2, 30),
    Case(GREY, "digits", "mlp", 0, 100),
    Case(GREY, "digits", "cnn", 0, 80),
    Case(GREY, "digits", "mlp", 0.2, 100),
    Case(GREY, "digits", "mlp+dropout", 0.4, 100),
    Case(GREY, "digits", "cnn+cosine", 0.3, 80),
    Case(GREY, "mnist", "mlp", 0, 60, 64),
    Case(GREY, "mnist", "cnn", 0, 40, 64),
    Case(GREY, "mnist", "mlp", 0.2, 60, 64),
    Case(GREY, "mnist", "mlp+dropout", 0.4, 60, 64),
    Case(GREY, "mnist", "cnn", 0.3, 40, 64),
    Case(GREY, "fashion", "mlp", 0, 60, 64),
    Case(GREY, "fashion", "cnn", 0, 40, 64),
    Case(GREY, "fashion", "mlp", 0.2, 60, 64),
    Case(GREY, "fashion", "mlp+dropout", 0.4, 60, 64),
    Case(GREY, "fashion", "cnn", 0.3, 40, 64),
    Case(GREY, "fashion", "cnn+augment", 0.2, 40, 64),
    Case(PHOTOS, "cats_dogs", "cnn", 0, 40),
    Case(PHOTOS, "cats_dogs", "cnn+augment", 0, 40),
    Case(PHOTOS, "cats_dogs", "cnn", 0.25, 40),
    Case(PHOTOS, "cats_dogs", "cnn+dropout", 0.25, 40),
    Case(PHOTOS, "cifar10n", "cnn", 0, 30, 64, rows=3000),
    Case(PHOTOS, "cifar10n", "cnn", "real", 30, 64, rows=3000),
    Case(FROZEN, "cats_dogs", "head", 0, 40, rows=600),
    Case(FROZEN, "cats_dogs", "head", 0.2, 40),
    Case(FROZEN, "cats_dogs", "linear", 0.3, 60, rows=600),
    Case(FROZEN, "cifar10n", "head", 0, 40, rows=1000),
    Case(FROZEN, "cifar10n", "head", "real", 40, rows=3000),
    Case(FROZEN, "cifar10n", "linear", "real", 60, rows=1000),
    Case(TEXT, "trec", "transformer", 0, 15, rows=2000),
    Case(TEXT, "trec", "transformer", 0.25, 15, rows=2000),
    Case(SMALL, "ringnorm", "mlp", 0, 60),
    Case(SMALL, "ringnorm", "mlp", 0.2, 60),
    Case(SMALL, "profile", "mlp", 0.2, 40),
    Case(TABLES, "letters", "mlp", 0, 50, 128, rows=16_000),
    Case(TABLES, "letters", "mlp", 0.1, 50, 128, rows=16_000),
    Case(TABLES, "teacher", "mlp", 0, 40, 128, rows=20_000),
    Case(GREY, "fashion", "mlp", 0, 20, 128, rows=20_000),
    Case(TUNED, "sst2", "minilm", 0, 6, rows=500),
    Case(WEIGHTS, "phoneme", "mlp", 0, 60, 64, rows=2000, twist="weighted"),
    Case(WEIGHTS, "mammography", "mlp", 0, 60, 64, twist="weighted"),
    Case(WEIGHTS, "ringnorm", "mlp", 0, 60, rows=1500, twist="weighted"),
    Case(GROUPS, "cancer", "mlp", 0.2, 60, 64, twist="patients"),
    Case(GROUPS, "clusters", "mlp", 0, 60, 64, rows=300, twist="patients"),
    Case(GROUPS, "phoneme", "mlp", 0, 60, 64, rows=2000, twist="smote"),
    Case(GROUPS, "mammography", "mlp", 0, 40, 64, rows=3000, twist="smote"),
    Case(GROUPS, "SwedishLeaf", "mlp", 0.2, 60, 64, twist="windows"),
]

_TABLES = ("chess", "contraceptive", "penbased", "pima", "spambase")
_WINES = ("winequality_red", "winequality_white")
_SERIES = ("Adiac", "ShapesAll", "Strawberry", "UWaveGestureLibraryX")

TUNING += [
    *(Case(SMALL, name, "mlp", noise, 100) for name in (*_TABLES, *_WINES) for noise in (0, 0.2)),
    Case(TABLES, "magic", "mlp", 0, 60, 64),
    Case(TABLES, "magic", "mlp", 0.2, 60, 64),
    *(Case(SIGNALS, name, "mlp", noise, 80) for name in _SERIES for noise in (0, 0.2)),
    Case(SIGNALS, "Strawberry", "cnn", 0, 50),
    Case(SIGNALS, "UWaveGestureLibraryX", "cnn", 0.2, 50),
    Case(TEXT, "mpqa", "bag", 0.2, 20),
    Case(TEXT, "mpqa", "transformer", 0, 15),
    Case(TEXT, "mpqa", "transformer", 0.2, 15),
    Case(TEXT, "sst5", "bag", 0, 20),
    Case(TEXT, "sst5", "textcnn", 0, 15),
    Case(GREY, "fashion", "cnn", 0, 10, 128, rows=60_000),
    Case(TUNED, "mpqa", "minilm", 0, 6, rows=1000),
    Case(TUNED, "mpqa", "minilm", 0.25, 6, rows=1000),
    Case(TUNED, "cifar10n", "resnet", 0.25, 6, rows=600),
    Case(TUNED, "cifar10n", "resnet+unfreeze", 0, 6, rows=600),
    Case(WEIGHTS, "magic", "mlp", 0, 60, 64, rows=2000, twist="weighted"),
    Case(WEIGHTS, "spambase", "mlp", 0, 60, twist="weighted"),
    Case(WEIGHTS, "pima", "mlp", 0, 60, twist="weighted"),
    Case(GROUPS, "spambase", "mlp", 0.2, 40, 64, rows=300, twist="patients"),
    Case(GROUPS, "magic", "mlp", 0, 40, 64, rows=1500, twist="smote"),
    Case(GROUPS, "UWaveGestureLibraryX", "mlp", 0.2, 40, 64, twist="windows"),
]

ARCHITECTURES = {
    SMALL: ("linear", "mlp", "narrow", "residual", "gated"),
    SIGNALS: ("linear", "mlp", "cnn", "fcn", "gru"),
    TEXT: ("bag", "flat", "textcnn", "lstm", "transformer"),
}
_EPOCHS = {SMALL: 60, SIGNALS: 50, TEXT: 10}
_MOST_ROWS = {SMALL: 1000, SIGNALS: 400, TEXT: 1500}


def _contests(kind: str, *names: str, first_noise: float = 0) -> list[Case]:
    """Five unlike models on each data set. Every second set has 20% wrong labels."""
    noises = first_noise, 0.2 - first_noise
    return [
        Case(kind, name, model, noises[index % 2], _EPOCHS[kind], rows=_MOST_ROWS[kind], short=True)
        for index, name in enumerate(names)
        for model in ARCHITECTURES[kind]
    ]


QUICK = [
    *_contests(SMALL, "pima", "spambase", "winequality_red", "phoneme", "mammography"),
    *_contests(SMALL, "contraceptive", "chess", "waveform", "penbased"),
    *_contests(SIGNALS, "Strawberry", "SwedishLeaf", "CricketY", "UWaveGestureLibraryX"),
    *_contests(TEXT, "sst2", "trec"),
]

CONFIRMATION = [
    *_contests(SMALL, "bands", "crx", "led7digit", "twonorm", "oil_spill", "titanic", "saheart"),
    *_contests(SIGNALS, "DistalPhalanxOutlineCorrect", "Fish", "Lightning7", "PowerCons"),
    *_contests(SIGNALS, "SmallKitchenAppliances", "ToeSegmentation1"),
    *_contests(TEXT, "review_endings", "tweet_emoji"),
]

UNSEEN = [
    *_contests(SMALL, "satimage", first_noise=0.2),
    *_contests(SIGNALS, "CricketZ", "MelbournePedestrian", "MiddlePhalanxOutlineCorrect"),
    *_contests(TEXT, "tweet_stance"),
    *(
        Case(PHOTOS, "cifar10n", model, noise, 25, 64, rows=3000)
        for model in ("linear", "mlp", "cnn")
        for noise in (0, "real")
    ),
]

PARTS = {"quick": QUICK, "tuning": TUNING, "confirmation": CONFIRMATION, "unseen": UNSEEN}
