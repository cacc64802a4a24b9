"""Effect separation on the proxy: which changes in a frame are effects, and which object causes each.

`history` compares each pixel with itself in other frames, `features` assembles the separator network's input, `mattes`
runs the network, `component_filter` and `static_shadow` extend its result, and `ownership` assigns it to objects.

Conventions: arrays are float32 at proxy size unless stated otherwise. "Encoded" is the log encoding of
`imaging.encode_log`, and "luma" the mean of three channels. The "residual" is a frame's encoded luma minus that of its
background. A stack of `masks` ends with the mask of the protected objects; `object_masks` omits that one.
"""
