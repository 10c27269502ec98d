"""The point estimates: R's packages in one warm process, and scikit-learn."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd

from .models import Case

# For each of our families: R's spelling of it, and the packages that have it.
FAMILIES = {
    "gaussian": ("gaussian()", ("lmer", "glmmTMB")),
    "bernoulli": ("binomial('{link}')", ("glmer", "glmmTMB")),
    "binomial": ("binomial('{link}')", ("glmer", "glmmTMB")),
    "poisson": ("poisson()", ("glmer", "glmmTMB")),
    "gamma": ("Gamma('log')", ("glmer", "glmmTMB")),
    "negative_binomial": ("nbinom2()", ("glmmTMB",)),
    "zero_inflated_negative_binomial": ("nbinom2()", ("glmmTMB",)),
    "hurdle_poisson": ("truncated_poisson()", ("glmmTMB",)),
    "beta": ("beta_family()", ("glmmTMB",)),
    "student_t": ("t_family()", ("glmmTMB",)),
    "ordinal": ("{link}", ("clmm",)),
}


class R:
    """A process that runs peers.R."""

    def __init__(self) -> None:
        command = [os.environ.get("RSCRIPT", "Rscript"), Path(__file__).with_suffix(".R")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, **pipes)

    def ask(self, **job: object) -> dict:
        print(json.dumps(job), file=self.process.stdin, flush=True)
        answer = next(line for line in self.process.stdout if line.startswith("answer:"))
        return json.loads(answer.removeprefix("answer:"))

    def table(self, name: str) -> pd.DataFrame:
        """A table of one of the packages."""
        return pd.DataFrame(self.ask(table=name))

    def seconds(self, case: Case, data: pd.DataFrame, runs: int, budget: float) -> dict[str, list]:
        """The times of each package and setting. Each stops once it has used the `budget`."""
        if "|" not in case.formula:
            return {"scikit-learn": _logistic_regression(case, data, runs)}
        family, packages = FAMILIES[case.family]
        job = {
            "formula": case.formula,
            "family": family.format(link=case.link or "logit"),
            "zeros": "~1" if case.family.startswith(("zero_", "hurdle_")) else "~0",
            "runs": runs,
            "seconds": budget,
        }
        peers = [name + setting for name in case.peers or packages for setting in ("", ", tuned")]
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(path := f"{folder}/data.csv", index=False)
            answers = {peer: self.ask(peer=peer, path=path, **job) for peer in peers}
        if failed := {peer: x["error"] for peer, x in answers.items() if "error" in x}:
            print("Peers that failed:", failed)
        return {peer: answer["seconds"] for peer, answer in answers.items() if peer not in failed}


def _logistic_regression(case: Case, data: pd.DataFrame, runs: int) -> list[float]:
    from sklearn.linear_model import LogisticRegression

    outcome = case.formula.split()[0]
    x, y = data.drop(columns=outcome).to_numpy(), data[outcome].to_numpy()
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        LogisticRegression().fit(x, y)
        seconds.append(time.perf_counter() - start)
    return seconds
