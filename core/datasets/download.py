"""Where the public data is, and `CIRS-data.py download`."""

import contextlib
import dataclasses
import shutil
import urllib.parse
from pathlib import Path

from core.datasets.options import Download
from environments.VirtualTaobao.data import PAPER_LOG_BLOB
from util.download import Remote, fetch, unpack
from util.errors import UserError
from util.files import new_folder

_TAOBAO = "https://raw.githubusercontent.com/eyounx/VirtualTaobao/ff4f1cce83c824b9542ccd81300672cc81bdec7a/virtualTB"
_SIMULATOR = [
    Remote(name, f"{_TAOBAO}/data/{name}", f"sha256:{checksum}")
    for name, checksum in {
        "action_model.pt": "eceebf80181735459eec841cb1f73fa1a3f5f2796f68f4f8366a36d5e8da7be8",
        "generator_model.pt": "15f4f5b05df3de81016cde4b29379d24cf8b4fcb076d78055b06984137a983ac",
        "leave_model.pt": "022d7f88e180899bd8fe6b26b82b6ccca8bbb82d253b30ebac372534e8a2df12",
    }.items()
]
_KUAIREC = "https://zenodo.org/records/18164998/files/KuaiRec.zip"
_ARCHIVE = "https://zenodo.org/records/10448452/files/environment%20data.zip"
_DORL = "https://raw.githubusercontent.com/chongminggao/DORL-codes/818c9bd79732b87168b514695bdc2ee957782edf"
_RL4REC = "https://raw.githubusercontent.com/BetsyHJ/RL4Rec/f198f7dbcaba7b607f813b3a87d46613654edc6e/data"
_COAT = {
    f"{_DORL}/environments/coat": {"train.ascii": "f9088c6e95fa9a42e8be6a92fc77252b95b969e34ed1299c611420da68680873"},
    f"{_DORL}/environments/coat/user_item_features": {
        "user_features.ascii": "593b59c63a3f983575d3a770b32158fdfa4e2e4f63aafffdee70d1600ff072f8",
        "user_features_map.txt": "3b8c825ad4445d4a46a400629c5fb43c805ff5a7982b2e436b69e7262c8a013a",
        "item_features.ascii": "72b08cc0766d3e9899231aea90c815b5bb08e07dcfba569d5f182da649099f5a",
        "item_features_map.txt": "2675dfaa38b89a9cbb1997f0cfcd46ed7e0e366dc515d12d95508d1f356e5d25",
    },
    _RL4REC: {"coat_pseudoGT_ratingM.ascii": "fee71820f155a3f43ab50858734a23102c8328cf9bd0e586ed5a7db2fb084223"},
}
REMOTES = {
    "coat": [
        Remote(name, f"{folder}/{name}", f"sha256:{checksum}")
        for folder, files in _COAT.items()
        for name, checksum in files.items()
    ],
    "taobao": [
        *_SIMULATOR,
        Remote("dataset.txt", f"{_TAOBAO}/SupervisedLearning/dataset.txt", f"git:{PAPER_LOG_BLOB}"),
    ],
    "kuairec": [Remote("KuaiRec.zip", _KUAIREC, "md5:261550d472c48eff4990fb13c0e5bcf7")],
    "paper": [*_SIMULATOR, Remote("environment data.zip", _ARCHIVE, "md5:bb165aac072e00e5408ac5c159f38c1f")],
}


def _fetch_all(remotes: list[Remote], mirror: str | None, arrived: Path, out: Path) -> list[Path]:
    def located(remote: Remote) -> Remote:
        url = f"{mirror.rstrip('/')}/{urllib.parse.quote(remote.name)}" if mirror else remote.url
        return dataclasses.replace(remote, url=url)

    try:
        return [fetch(located(remote), arrived) for remote in remotes]
    except UserError:
        print(f"To get the data by hand, put these files into {out}, and unpack any zip file there:")
        print("\n".join(f"  {each.url}  ({each.checksum})" for each in remotes), flush=True)
        raise


def download(options: Download) -> None:
    out = Path(options.out or f"data/{options.name}")
    arrived = out.resolve().with_name(f".{out.resolve().name}.download")  # outlives a failure, to be resumed
    with new_folder(out) as staged:
        arrived.mkdir(exist_ok=True)
        try:
            for path in _fetch_all(REMOTES[options.name], options.mirror, arrived, out):
                if path.suffix == ".zip":
                    unpack(path, staged)
                else:
                    shutil.copy(path, staged)
            shutil.rmtree(arrived)
        finally:
            with contextlib.suppress(OSError):
                arrived.rmdir()  # if nothing arrived
    print(f"Downloaded and checked {out}. `CIRS-data.py check --data {out}` shows what it holds.")
