"""The exceptions that commands report without a traceback."""


class InputError(ValueError):
    """An invalid file, flag or argument. The message names its location and the cause."""


class PromptTooLongError(InputError):
    """A prompt exceeds a length limit, even without its older utterances."""


class StopRequested(KeyboardInterrupt):
    """The signal `signal_number` stopped the run, and its progress has been saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number
