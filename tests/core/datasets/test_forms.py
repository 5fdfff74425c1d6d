"""A random log and its tags, written in any form that people distribute, read back equal or are refused."""

import json
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from core.cli import data as cli
from core.datasets.inputs import Inputs
from core.datasets.options import Build
from util import sheets
from util.errors import UserError

WORDS = ["Drama", "Sci-Fi", "Children's", "喜剧", "War", "Noir"]
AWKWARD = ["Pots, Pans", "Live [remaster]", "Science Fiction", "R&B / Soul"]
TIMES = {
    "seconds": lambda t: t.astype("int64") // 10**9,
    "milliseconds": lambda t: t.astype("int64") // 10**6,
    "datetimes": lambda t: t,
    **{
        spelling: lambda t, spelling=spelling: t.dt.strftime(spelling)
        for spelling in (
            "%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y/%m/%d %H:%M", "%Y-%m-%d %H:%M:%S UTC", "%d %B %Y %H:%M",
            "%d-%b-%Y %H:%M:%S", "%b %d, %Y %I:%M %p", "%a %b %d %H:%M:%S +0000 %Y", "%a, %d %b %Y %H:%M:%S GMT",
            "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M:%S %p",
        )
    },
}  # fmt: skip
QUOTING = {  # these spell any tag
    "python": repr,
    "json": json.dumps,
    "numpy": lambda tags: str(np.array(tags)),
    "tuple": lambda tags: repr(tuple(tags)),
    "nested": lambda tags: repr([tags[:1], tags[1:]]),
    "objects": lambda tags: json.dumps([{"id": len(tag), "name": tag} for tag in tags]),
    "postgres": lambda tags: "{" + ",".join(f'"{tag}"' if " " in tag else tag for tag in tags) + "}",
    "bars": "|".join,
    "lists": list,
}
BARE = {mark: mark.join for mark in (",", ", ", ";", "\uff0c", "\u3001")}


def random_data(rng, words):
    rows = 60
    log = pd.DataFrame(
        {
            "user_id": rng.integers(100, 110, rows),
            "item_id": rng.integers(1, 21, rows),
            "rating": rng.integers(1, 11, rows) / 2,
            "timestamp": pd.to_datetime(26_909_793 + rng.integers(rng.choice([5000, 500_000]), size=rows), unit="m"),
        }
    )
    return log, {str(item): rng.choice(words, 1 + item % 3, replace=False).tolist() for item in range(1, 21)}


def save(table, path, rng, header=True):
    """In a random container, with a column of unruly text that nobody reads."""
    form = rng.choice(["parquet", "folder", "json", "frame", *[",", ";", "\t", "::"] * 2])
    has_lists = isinstance(table.iloc[0, -1], list)
    if form == "frame" or (has_lists and form in ",;\t::"):
        return table
    if form in ("parquet", "folder"):
        path = path.with_suffix(".parquet")
        parts = {path: table} if form == "parquet" else {path / "0.parquet": table[:7], path / "1.parquet": table[7:]}
        for file, part in parts.items():
            file.parent.mkdir(exist_ok=True)
            part.to_parquet(file, index=False)
    elif form == "json":
        table.to_json(path := path.with_suffix(".json"), orient="records", lines=bool(rng.integers(2)))
    else:
        header = header if rng.integers(2) else True
        if header and rng.integers(2):
            table = table.rename(columns=rng.choice([str.upper, lambda name: f"{name}:token"]))
        if header:
            table = table.assign(note=rng.choice(["fine", "STRAY", "LATIN", "CR", "two\nlines"], len(table)))
        options = {"sep": "\x1f" if form == "::" else form, "decimal": "," if form == ";" else "."}
        text = table.to_csv(index=False, header=header, lineterminator=rng.choice(["\n", "\r\n"]), **options)
        content = ("Export\n\n" * (header and rng.integers(2)) + text.replace("\x1f", "::")).encode()
        for mark, unruly in {b"STRAY": b'"Half a', b"LATIN": b"Am\xe9lie", b"CR": b"a\rb"}.items():
            content = content.replace(mark, unruly, 1)
        path.write_bytes(content)
        if rng.integers(3) == 0:
            with zipfile.ZipFile(path := path.with_suffix(".zip"), "w") as archive:
                archive.writestr("inner/table.dat", content)
    return str(path)


@pytest.mark.parametrize("seed", range(8))
def test_any_form_reads_back_equal_or_is_refused(tmp_path, monkeypatch, seed):
    rng, refused = np.random.default_rng(seed), 0
    monkeypatch.setattr(sheets, "_BLOCK", 400)  # so that values straddle blocks
    for trial in range(25):
        awkward = rng.integers(2)
        log, tags = random_data(rng, WORDS + AWKWARD * awkward)
        spellings = QUOTING if awkward else QUOTING | BARE
        spell, spell_time = spellings[rng.choice(list(spellings))], TIMES[rng.choice(list(TIMES))]
        table = pd.DataFrame({"item_id": list(tags), "genres": list(map(spell, tags.values()))})
        given = {
            "log": save(log.assign(timestamp=spell_time(log.timestamp)), tmp_path / f"log{trial}", rng, False),
            "tags": save(table, tmp_path / f"tags{trial}", rng),
        }
        frames = {role: each for role, each in given.items() if not isinstance(each, str)}
        inputs = Inputs(Build(**given | {role: role for role in frames}), frames)
        try:
            read_tags = inputs.tags()
            rows = inputs.log("log", read_tags)
        except UserError as error:
            assert "day first, or month?" in str(error), given
            refused += 1
            continue
        assert list(read_tags) == list(tags) and list(map(set, read_tags.values())) == list(map(set, tags.values()))
        expected = log.assign(timestamp=TIMES["seconds"](log.timestamp)).to_numpy(float)
        np.testing.assert_array_equal(rows.astype(float), expected, str(given))
    assert refused < 8


def tags_of(cells, header="tags", **flags):
    frame = pd.DataFrame({"item": range(len(cells)), header: cells})
    return list(Inputs(Build(tags="tags", **flags), {"tags": frame}).tags().values())


PAIRS = [["a", "b"], ["b", "c"], ["c", "a"], ["a"]]


@pytest.mark.parametrize("mark", [*" /+>:#\t·", "::"])
def test_an_unknown_separator_is_refused_and_can_be_named(mark):
    cells = list(map(mark.join, PAIRS))
    with pytest.raises(UserError, match="--tag_separator"):
        tags_of(cells)
    assert tags_of(cells, tag_separator=mark) == PAIRS


@pytest.mark.parametrize("cell", ["[a, b", "[('a', 0.5)]", '{"a": 1}', "array(['a', 'b'])", "[np.str_('a')]", "a;b,c"])
def test_lists_that_are_not_plain_are_refused(cell):
    with pytest.raises(UserError, match=r"row 2: .*--tag_separator"):
        tags_of(["x", cell])


def test_tags_with_spaces():
    assert tags_of(list(map(" ".join, PAIRS)), "class:token_seq") == PAIRS
    assert tags_of(["[27  9]", "[3]", "nan"]) == [["27", "9"], ["3"], []]
    whole = ["Science Fiction", "Literary Fiction", "(no genres listed)", "War"]
    assert tags_of(whole) == [[tag] for tag in whole]


def test_two_stray_quotes_cannot_swallow_the_rows_between(tmp_path):
    (tmp_path / "log").write_text('user,item,rating,note\n1,1,5,"a\n1,2,4,b\n1,3,3,c"\n')
    with pytest.raises(UserError, match="line 2: a quote"):
        Inputs(Build(log=tmp_path / "log"), {}).log("log", None)


def test_other_encodings_are_named_not_guessed(tmp_path):
    (tmp_path / "tags").write_bytes("item,tags\n1,Comédie\n".encode("latin-1"))
    with pytest.raises(UserError, match=r"line 2: .*--encoding"):
        Inputs(Build(tags=tmp_path / "tags"), {}).tags()
    assert Inputs(Build(tags=tmp_path / "tags", encoding="latin-1"), {}).tags() == {"1": ["Comédie"]}


WITH_FLAGS = {
    "comma-no-header-item-first": "--item_column 1",
    "message-slash-dates": "--time_format '%m/%d/%Y %H:%M'",
    "time-date-and-clock-number": "--time_column date+time --time_format '%Y-%m-%d %H%M'",
}
OTHERWISE = {
    "long-tail-of-tags": "beyond the 999 commonest",
    "quote-tags-tsv": "users 24 items 12 rows 288",
    "tag-ends-in-bracket": "'Live [remaster]' (1)",
    "tags-comma-inside-quoted-tag": "tags 2 commonest tags (items) 'Maps' (6), 'Pots, Pans' (6)",
    "tags-parquet-comma-inside-tag": "tags 2 commonest tags (items) 'Pots, Pans'",
    "unrated-blank": "left out: no feedback 12 users 12 items 12 rows 132",
    "unrated-minus-one": "left out: no feedback 12 users 12 items 12 rows 132",
}
CLEAN = (
    "users 12 items 12 rows 144 time span 2021-03-01 08:33 to 2021-03-06 02:08 UTC feedback 1 to 5, mean 3.19 tags 4"
    " commonest tags (items) 'Comedy' (6), 'Crime' (6), 'Western' (5), 'Drama' (3)"
)


def test_the_reference_cases(reference, tmp_path, monkeypatch, capsys):
    cases = sorted((reference / "cases" / "files").iterdir())
    assert len(cases) > 25
    for case in cases:
        monkeypatch.chdir(case)
        words = [*shlex.split(Path("NOTE.txt").read_text().splitlines()[0])[2:], "--out", str(tmp_path / case.name)]
        if flags := shlex.split(WITH_FLAGS.get(case.name, "")):
            with pytest.raises(UserError, match=flags[0]):
                cli.run(words)
        cli.run([*words, *flags, *["--missing", "-1"] * (case.name == "unrated-minus-one")])
        assert OTHERWISE.get(case.name, CLEAN) in " ".join(capsys.readouterr().out.split()), case.name


def _lines(rows, separator, *header):
    return "\n".join([*header, *(separator.join(map(str, row)) for row in rows)]) + "\n"


def distributed(folder):
    """Made-up files in the layouts of public data: the arguments of `build`, and what it must say of them."""
    rng = np.random.default_rng(0)
    rows = [(u, i, rng.integers(1, 6), 881_250_949 + 60 * (20 * u + i)) for u in range(1, 16) for i in range(1, 21)]
    genres = {item: [WORDS[item % 3], *["Noir"] * (item % 2)] for item in range(1, 21)}
    flags = [
        (i, f'"Am\xe9lie", The ({i})', "01-Jan-1995", "", "x", *(int(w in g) for w in WORDS)) for i, g in genres.items()
    ]
    with zipfile.ZipFile(folder / "ml-100k.zip", "w") as archive:
        archive.writestr("ml-100k/u.data", _lines(rows, "\t"))
        archive.writestr("ml-100k/u.item", _lines(flags, "|").encode("latin-1"))
    events = [(1000 * t, u, ["view", "addtocart", "transaction"][r % 3], i, "") for u, i, r, t in rows]
    files = {
        "ratings.dat": _lines(rows, "::"),
        "movies.dat": _lines([(i, f"Trek: Part {i}, The", "|".join(g)) for i, g in genres.items()], "::"),
        "a.inter": _lines(rows, "\t", "user_id:token\titem_id:token\trating:float\ttimestamp:float"),
        "a.item": _lines(
            [(i, "A Film", " ".join(g)) for i, g in genres.items()],
            "\t",
            "item_id:token\tmovie_title:token_seq\tclass:token_seq",
        ),
        "a.user": _lines(
            [(u, 20 + u, "FM"[u % 2]) for u in range(1, 16)], "\t", "user_id:token\tage:token\tgender:token"
        ),
        "books.csv": _lines([(f"B{i:05}", f"A{u}X", float(r), t) for u, i, r, t in rows], ","),
        "rand.csv": _lines(
            [(u, i, 19971204, 1500, 1000 * t, r % 2, 0) for u, i, r, t in rows],
            ",",
            "user_id,video_id,date,hourmin,time_ms,is_click,is_like",
        ),
        "basic.csv": _lines(
            [(i, 7, f'"{i % 3},9"' if i % 2 else i % 3) for i in genres], ",", "video_id,author_id,tag"
        ),
        "events.csv": _lines(events, ",", "timestamp,visitorid,event,itemid,transactionid"),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return {
        "ml-100k.zip/ml-100k/u.data ml-100k.zip/ml-100k/u.item": "tags 4 ",
        "ratings.dat movies.dat": "tags 4 ",
        "a.inter a.item --user_features a.user": "tags 4 ",
        "books.csv --item_column 1": "model-labelled",
        "rand.csv basic.csv": "feedback 0 to 1",
        "events.csv --feedback_values view=1 addtocart=3 transaction=5": "feedback 1 to 5",
    }


def test_public_data_goes_in_as_distributed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for number, (arguments, wanted) in enumerate(distributed(tmp_path).items()):
        cli.run(["build", *arguments.split(), "--out", str(number)])
        said = " ".join(capsys.readouterr().out.split())
        assert "users 15 items 20 rows 300 time span 1997-12-04 16:16 to 1997-12-04 21:15" in said and wanted in said
    with pytest.raises(UserError, match=r"zip archive; name one of its files.*ml-100k/u.data"):
        cli.run(["build", "ml-100k.zip"])


def rows_of(tmp_path, text, **flags):
    (tmp_path / "log").write_text(text)
    return Inputs(Build(log=tmp_path / "log", **flags), {}).log("log", None)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("user,item,rating,review\n1,1,5,Overall a good item on time\n2,1,4,stars for this item\n", {}),
        (
            "1,1,click,1600000000\n2,1,view,1600000001\n",
            {"feedback_column": "3", "feedback_values": ["click=2", "view=1"]},
        ),
        ("ann,jazz\nbob,jazz\n", {}),
        ("user,item,click,date\n1,1,True,20200930\n2,1,False,0\n", {}),
    ],
)
def test_two_rows_stay_two_rows(tmp_path, text, flags):
    assert len(rows_of(tmp_path, text, **flags)) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ('user,item,rating,note\n1,1,5,"a\n1,2,4,b\n\n1,3,3,c, size 12"\n', "line 2: a quote"),
        ("user,item,rating,date\n1,1,5,25102020\n1,2,4,26102020\n", "in the year 1970.*--time_format"),
        ("user,item,liked\n1,1,True\n1,2,NA\n1,3,False\n", "--feedback_column 'liked'"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        rows_of(tmp_path, text)


def test_a_row_number_is_not_taken_for_an_id(tmp_path):
    pd.DataFrame({"film": [1, 2], "genres": ["a", "b"]}).to_csv(tmp_path / "tags")
    with pytest.raises(UserError, match="--tag_item_column"):
        Inputs(Build(tags=tmp_path / "tags"), {}).tags()
