import nuke
from omnimatte_plugin.in_nuke import host

nuke.pluginAddPath("../gizmos")
host.add_load_callback()
