from pathlib import Path


class Clock:
    """The time of day for every process of an installation, so that hours can pass at once."""

    def __init__(self, product, moment):
        self.file = Path(product.folder, "clock", "now")
        self.file.parent.mkdir()
        hook = f"import pathlib, time\ntime.time = lambda: float(pathlib.Path({str(self.file)!r}).read_text())\n"
        self.file.with_name("sitecustomize.py").write_text(hook)
        product.env["PYTHONPATH"] = str(self.file.parent)
        self.set(moment)

    def set(self, moment):
        self.file.with_name("next").write_text(str(moment))
        self.file.with_name("next").replace(self.file)
