"""The NUKE plugin. Only `host` and `nuke_api` import nuke. Saved scripts call `host.press`, so that name must stay."""
