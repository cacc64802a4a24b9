"""From a frame, its background and its mattes to layers that rebuild the plate, at full size.

In `solve`, `cores` unmixes the objects, and `fx` and `shadow_removal` remove their effects. `layer_assignment`
distributes those among the objects. In `finalization`, `shade` and `overlay` derive what each layer brings to a new
background, and `detail_transfer` makes the layers exact. `erasure` replaces the artist's shapes before all of these,
and adds them to the layers before `finalization`.

Conventions: images are float32 (height, width[, channels]) in linear light times the shot's gain, and RGBA is
premultiplied. A "core" is an object without its effects. The "backing" is the plate with the cores removed and the
effects still on it. The "background" is estimated from other frames, and the "clean plate" is the backing with the
effects removed. `detail_radius` is the size of the plate's finest detail, in pixels.
"""
