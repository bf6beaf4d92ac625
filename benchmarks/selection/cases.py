"""The data of the selection benchmark. Each set comes with clean labels, and with 20% wrong."""

from benchmarks.stopping.cases import FROZEN, SIGNALS, TEXT, Case

TABLES = "Tables"
KINDS = {TABLES: "Tables", SIGNALS: "Series", TEXT: "Text", FROZEN: "Frozen features"}


def _cases(kind: str, **rows: int | None) -> list[Case]:
    model, epochs = {TEXT: ("bag", 12), FROZEN: ("head", 40)}.get(kind, ("mlp", 80))
    return [
        Case(kind, name, model, noise, epochs, rows=n)
        for name, n in rows.items()
        for noise in (0, 0.2)
    ]


PARTS = {
    "tuning": [
        *_cases(TABLES, cancer=None, phoneme=600, satellite=600, letters=1000, dna=600),
        *_cases(TABLES, teacher=600, clusters=500, ringnorm=500),
        *_cases(SIGNALS, SwedishLeaf=None, FaceAll=None, CricketY=None, Crop=1500),
        *_cases(TEXT, trec=2000, sst2=2000, hausa=2000, noisy_ag_news=1500),
        *_cases(FROZEN, cats_dogs=600, cifar10n=1000),
    ],
    "repair": [
        *_cases(TABLES, chess=None, contraceptive=None, magic=2000, penbased=None, pima=None),
        *_cases(TABLES, spambase=None, winequality_red=None, winequality_white=None),
        *_cases(SIGNALS, Adiac=None, ShapesAll=None, Strawberry=None, UWaveGestureLibraryX=None),
        *_cases(TEXT, mpqa=2000, sst5=2000),
        *_cases(FROZEN, fashion=1000, mpqa=1000, sst5=1000),
    ],
    "confirmation": [
        *_cases(TABLES, waveform=None, led=None, friedman=None, shells=None),
        *_cases(TABLES, pixels=None, ionosphere=None, profile=None),
        *_cases(SIGNALS, bells=None, steps=None),
        *_cases(TEXT, banking77=3000),
        *_cases(FROZEN, trec=1000, noisy_ag_news=1000, banking77=1500, mnist=600),
    ],
}
