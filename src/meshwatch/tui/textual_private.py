"""Uses of Textual's private parts. They and `driver.py` are why its version is pinned exactly."""

from textual._compositor import LayoutUpdate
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


def paint_changed_lines(widget: Widget) -> None:
    """At once, if single lines are all that changed. Textual would pass them through two queues
    and a timer, and then render every widget beside this one too."""
    app, screen, origin = widget.app, widget.screen, widget.region.offset
    if app._batch_count or screen is not app.screen:
        return
    if all(it.height == 1 for it in widget._repaint_regions):
        widget._repaint_required = False
        in_sight = widget.scrollable_content_region.intersection(screen.region)
        for line in widget._exchange_repaint_regions():
            if shown := line.translate(origin).intersection(in_sight):
                strips = widget.render_lines(shown.translate(-origin))
                app._display(screen, LayoutUpdate([strips], shown))
