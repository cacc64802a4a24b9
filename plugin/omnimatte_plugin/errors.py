"""The errors that end a job."""


class PluginError(Exception):
    """An error whose message is one line that the artist can act on."""


class CancelledError(PluginError):
    """The artist cancelled the job. The hosts show no dialog for it."""


class HostBusyError(PluginError):
    """The host is executing another render. The call may be retried."""
