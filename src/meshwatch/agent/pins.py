"""A resolver's pins (trust on first use): the key of each handle and of each authority."""

from pathlib import Path


class Pins:
    """Kept in `pins.txt` in `folder`, a subject and its key on each line, or else in memory."""

    def __init__(self, folder: Path | None = None) -> None:
        self._path = folder / "pins.txt" if folder else None
        self._keys: dict[str, str] = {}
        if self._path and self._path.exists():
            for line in self._path.read_text("utf-8-sig", errors="replace").splitlines():
                if len(words := line.split()) == 2:
                    self._keys.setdefault(*words)

    def pin(self, subject: str, key: str) -> str:
        """The key that `subject` is pinned to, which on first sight is `key`."""
        if subject not in self._keys and self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                # The break comes first, since an editor may have left the last line without one.
                file.write(f"\n{subject} {key}")
        return self._keys.setdefault(subject, key)
