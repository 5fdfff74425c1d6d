"""A run's `curves.png`."""

from util.runs import Record, RunFolder


def draw_curves(folder: RunFolder, records: list[Record], title: str) -> None:
    from util.plots import new_figure, save_figure  # Matplotlib is slow to import, and only training needs it

    protocols = list(records[0]["test"])
    panels = ["R_tra", "len_tra", "ctr", *(["repeat_rate"] if "repeat_rate" in records[0]["test"]["FB"] else [])]
    figure, axes = new_figure(1, len(panels) + 1, title)
    epochs = [record["epoch"] for record in records]
    for axis, metric in zip(axes[0], panels, strict=False):
        for protocol in protocols:
            axis.plot(epochs, [record["test"][protocol][metric] for record in records], marker=".", label=protocol)
        axis.set(xlabel="epoch", title=metric)
    for loss in ("loss", "validation_loss"):
        if loss in records[0]["train"]:
            axes[0, -1].plot(epochs, [record["train"][loss] for record in records], marker=".", label=loss)
    axes[0, -1].set(xlabel="epoch", title="training")
    axes[0, 0].legend()
    axes[0, -1].legend()
    save_figure(figure, folder.curves)
