"""Uses of Textual's private parts. They and `driver.py` are why its version is pinned exactly."""

from textual.app import App
from textual.widget import Widget


class QuietApp(App[None]):
    """Textual's report of a crash shows locals, and a seed may be one. This keeps the error."""

    crash: BaseException | None = None

    def do_without_popups(self) -> None:
        """Each screen would mount a widget for toasts and one for tooltips."""
        self._disable_notifications = self._disable_tooltips = True

    def _handle_exception(self, error: Exception) -> None:
        self.crash = getattr(error, "error", error)  # A failed worker wraps the cause.
        super()._handle_exception(error)

    def _print_error_renderables(self) -> None:
        pass


def paint_now(widget: Widget) -> None:
    """Textual would pass the repaint through two message queues and a timer first."""
    if widget._repaint_required:
        widget._repaint_required = False
        widget.screen._dirty_widgets.add(widget)
        widget.screen._on_timer_update()
