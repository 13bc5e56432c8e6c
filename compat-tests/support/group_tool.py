"""kafka-consumer-groups, and its tables."""

import re

from .process import Output
from .tools import TOOLS

Row = dict[str, str]


class GroupTool:
    def __init__(self, bootstrap: str) -> None:
        self._bootstrap = bootstrap

    def attempt(self, *args: str | int) -> Output:
        return TOOLS.attempt("consumer-groups", "--bootstrap-server", self._bootstrap, *args)

    def says(self, *args: str | int) -> str:
        """All that it prints. It ends with 0 after most refusals too."""
        output = self.attempt(*args)
        return output.stdout + output.stderr

    def table(self, *args: str | int) -> list[Row]:
        """The rows under the heading. Cells may be empty or hold spaces, so they go by column."""
        output = self.attempt(*args).checked("kafka-consumer-groups")
        lines = [line for line in output.stdout.splitlines() if line.strip()]
        while lines and not lines[0].startswith(("GROUP ", "TOPIC ")):
            del lines[0]
        assert lines, output
        heading, *rows = lines
        columns = list(re.finditer(r"(\S+(?: \(ID\))?) *", heading))
        ends = [*(column.end() for column in columns[:-1]), None]
        return [
            {
                each[1]: row[each.start() : end].strip()
                for each, end in zip(columns, ends, strict=True)
            }
            for row in rows
        ]

    def describe(self, group: str, *args: str) -> list[Row]:
        return self.table("--describe", "--group", group, *args)

    def listed(self, group: str, *filters: str) -> Row | None:
        """The group's row in the list, if the filters let it through."""
        return next((row for row in self.table("--list", *filters) if row["GROUP"] == group), None)
