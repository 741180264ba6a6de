"""What a measurement is handed by its caller."""

from collections.abc import Callable

from guanaco_assets.submission.conversation import Conversation

# Asks for one reply within a timeout in seconds, by the path that users' chats take. It is
# thread-safe, and raises TransientError on a timeout, a dead endpoint or a malformed answer.
Reply = Callable[[Conversation, float], str]

# Takes one line for the log. It is called on the caller's thread, and may raise to stop the work.
Report = Callable[[str], None]

# Starts a line that is only passing progress, sent no more often than every PROGRESS_SECONDS.
PROGRESS = "… "
PROGRESS_SECONDS = 1.0
