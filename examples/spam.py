"""A spam filter that learns one message at a time, and says why it decided as it did.

The mail is simulated, so the best possible score is known: each class has its own word frequencies,
a rate of links, and a chance that the sender is in the address book, which is sometimes unrecorded.

    python examples/spam.py [picture.png]
"""

import sys

import numpy as np
from scipy import sparse

import posteriori as po
from posteriori.estimators import NaiveBayes
from posteriori.plots import palette
from posteriori.plots.canvas import new_figure

WORK = ["meeting", "report", "thanks", "draft", "lunch", "agenda", "review", "notes"]
BAIT = ["winner", "free", "prize", "urgent", "offer", "cash", "click", "guarantee"]
WORDS = [*WORK, *BAIT, *(f"word {k}" for k in range(484))]
NAMES = ["links", "known sender", *WORDS]
KINDS = {0: "count", 1: "binary"}  # the other columns of a sparse matrix are words
CLASSES = np.array(["ham", "spam"])
SHARES, LINKS, KNOWN = np.array([0.7, 0.3]), np.array([0.8, 1.6]), np.array([0.6, 0.2])


def simulate(rng, count):
    """Messages, their classes, and the true probability that each is spam."""
    frequencies = rng.lognormal(0, 0.25, (2, len(WORDS))) / (30 + np.arange(len(WORDS)))
    frequencies[0, 8:16] /= 3
    frequencies[1, :8] /= 3
    frequencies /= frequencies.sum(1, keepdims=True)
    spam = rng.choice(2, count, p=SHARES)
    words = rng.multinomial(5 + rng.poisson(25, count), frequencies[spam])
    links, known = rng.poisson(LINKS[spam]), 1.0 * (rng.random(count) < KNOWN[spam])
    recorded = rng.random(count) < 0.8
    logs = np.log(SHARES) + words @ np.log(frequencies).T
    logs += po.Poisson(LINKS).log_density(links[:, None])
    logs += po.Bernoulli(KNOWN).log_density(known[:, None]) * recorded[:, None]
    table = np.column_stack([links, np.where(recorded, known, np.nan), words])
    return sparse.csr_array(table), CLASSES[spam], po.softmax(logs)


def log_loss(probabilities, classes):
    return -np.log(probabilities[np.arange(len(classes)), 1 * (classes == "spam")]).mean()


def main(picture="spam.png"):
    mail, classes, truth = simulate(np.random.default_rng(1), 6000)
    test, answers = mail[2000:], classes[2000:]
    # Losing a real message costs as much as letting nine spams through.
    models = {
        "posterior predictive": NaiveBayes(KINDS, costs={("ham", "spam"): 9}),
        "plug-in": NaiveBayes(KINDS, plug_in=True),
    }
    stops, curves = [20, 50, 100, 200, 500, 1000, 2000], {name: [] for name in models}
    for k in range(stops[-1]):
        for name, model in models.items():
            model.partial_fit(mail[[k]], classes[[k]], classes=CLASSES)
            if k + 1 in stops:
                curves[name].append(log_loss(model.predict_proba(test), answers))
    scores = {name: curve[-1] for name, curve in curves.items()}
    scores["true model"] = log_loss(truth[2000:], answers)

    model = models["posterior predictive"]
    blocked = model.predict(test) == "spam"
    print("Simulated mail. Log loss on 4,000 new messages, after learning from 2,000:")
    print("\n".join(f"  {name:22}{score:.4f}" for name, score in scores.items()))
    caught, lost = (blocked[answers == each].mean() for each in ("spam", "ham"))
    print(f"It blocks {caught:.1%} of spam and {lost:.1%} of real mail.")

    shares = model.explain(test[[blocked.argmax()]], NAMES)
    odds = (shares["spam"] - shares["ham"]).iloc[9::-1]
    figure, ((left, right),) = new_figure(1, 2, (10, 4))
    for (name, curve), colour in zip(
        curves.items(), (palette.POSTERIOR, palette.PRIOR), strict=True
    ):
        left.semilogx(stops, curve, "o-", color=colour, label=name)
    left.axhline(scores["true model"], color=palette.GUIDE, linestyle="--", label="true model")
    left.set(xlabel="messages learnt", ylabel="log loss on new mail", title="Simulated mail")
    left.legend(frameon=False)
    right.barh(odds.index, odds, color=np.where(odds > 0, palette.LIKELIHOOD, palette.PRIOR))
    right.set(xlabel="added to the log odds of spam", title="Why one message was blocked")
    figure.savefig(picture, dpi=120)
    return scores


if __name__ == "__main__":
    main(*sys.argv[1:2])
