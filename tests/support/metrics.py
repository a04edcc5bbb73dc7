"""Parses the Prometheus text format."""

import re

_SAMPLE = re.compile(r"([\w:]+)(?:\{(.*)\})? (\S+)")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def _unescape(text):
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], text)


class Metrics:
    def __init__(self, text):
        self.text = text
        self.samples = []  # Of (name, labels, value).
        for line in text.split("\n"):
            if not line or line.startswith("#"):
                continue
            if not (match := _SAMPLE.fullmatch(line)):
                raise ValueError(f"not a sample: {line!r}")
            labels = {key: _unescape(value) for key, value in _LABEL.findall(match[2] or "")}
            self.samples.append((match[1], labels, float(match[3])))

    def values(self, name, /, **labels):
        """Returns the values of the samples that have this name and at least these labels."""
        wanted = {key: str(value) for key, value in labels.items()}.items()
        return [value for n, have, value in self.samples if n == name and wanted <= have.items()]

    def value(self, name, /, **labels):
        """Returns the value of the matching sample. There must be exactly one."""
        values = self.values(name, **labels)
        if len(values) != 1:
            raise KeyError(f"{len(values)} samples match {name} {labels}")
        return values[0]

    def total(self, name, /, **labels):
        """Returns the sum of the matching samples, which is 0 if the series does not exist yet."""
        return sum(self.values(name, **labels))
