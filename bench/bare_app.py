"""The yardstick: a Textual app with one tree of as many rows as the view's."""

from textual.app import App, ComposeResult
from textual.widgets import Tree


class Bare(App[None]):
    def compose(self) -> ComposeResult:
        tree: Tree[None] = Tree("checks")
        for number in range(1, 54):
            tree.root.add_leaf(f"c{number:02} A check with a title of the usual length")
        tree.root.expand()
        yield tree


Bare().run()
