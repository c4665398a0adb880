"""Making the broker itself judge a message's size, which the client would otherwise do first."""

from meshwatch.wire.link import Link


async def announce(link: Link, subject: str, size: int) -> None:
    """Send only the line that introduces a message of `size` bytes, since that is what a broker
    judges. The link is of no use afterwards: it is closed, or it owes the rest."""
    line = f"PUB {subject} {size}\r\n".encode()
    link.tap.record("out", "note", link.label, subject, f"announces {size} bytes".encode())
    await link._connection._send_command(line)
    await link._connection._flush_pending()
