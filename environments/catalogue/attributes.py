"""Users' and items' attributes, as answers to yes-or-no questions: is gender F, is age at least 25?"""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd

from util.cells import NOTHING
from util.errors import UserError

MAX_QUESTIONS = 1000
_MOST_VALUES = 50  # of one attribute; rarer ones say nothing
_FEW_NUMBERS = 12  # up to so many distinct numbers are codes, and more are a quantity
_QUANTILES = (0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875)


def _text(values: pd.Series) -> pd.Series:
    """Missing where nothing is said. 7, 7.0 and "7" are the same."""
    text = values.astype("string").str.strip().str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.mask(text.str.lower().isin(["", "inf", "-inf", *NOTHING]))


def questions_about(table: pd.DataFrame) -> list[str]:
    """Each is JSON: [column, "=", text] or [column, ">=", number]. A value that only one row has is not asked about."""
    asked: list[tuple[str, str, object]] = []
    for name, column in table.items():
        text = _text(column).dropna()
        numbers = pd.to_numeric(text, errors="coerce")
        if numbers.notna().all() and numbers.nunique() > _FEW_NUMBERS:
            asked += [(str(name), ">=", float(edge)) for edge in numbers.quantile(_QUANTILES).unique()]
        else:
            counts = text.value_counts().sort_index().nlargest(_MOST_VALUES)
            asked += [(str(name), "=", value) for value, count in counts.items() if 1 < count < len(table)]
    if not 0 < len(asked) <= MAX_QUESTIONS:
        raise UserError(f"the attributes have {len(asked):,} values that repeat; 1 to {MAX_QUESTIONS:,} are needed")
    return [json.dumps(each, ensure_ascii=False) for each in asked]


def columns_of(questions: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(json.loads(each)[0] for each in questions))


def answers(table: pd.DataFrame, questions: Sequence[str]) -> np.ndarray:
    """[rows, questions], float32: 1 or 0, and NaN where the attribute is missing."""
    table = table.rename(columns=str).reindex(columns=columns_of(questions))
    texts = {name: _text(column) for name, column in table.items()}
    found = np.empty((len(table), len(questions)), np.float32)
    for place, (name, test, value) in enumerate(map(json.loads, questions)):
        answer = texts[name] == value if test == "=" else pd.to_numeric(texts[name], errors="coerce") >= value
        found[:, place] = answer.to_numpy(np.float32, na_value=np.nan)
    return found


def centred(found: np.ndarray, everyone: np.ndarray) -> np.ndarray:
    """Answers less the mean of `everyone`'s, so that a missing one is 0 and says nothing."""
    return np.nan_to_num(found - np.nanmean(everyone, 0))
