"""A NumPy model of the stock nodes that the gizmos use, as Foundry describes them. It checks wiring, not NUKE.

Its warps are bilinear, and its OFlow only cross-fades.
"""

import functools
import math
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
from expressions import evaluate_expression, evaluate_knob, evaluate_path
from nuke_image import Box, Format, Image, blur_image, dilate_image, remap_image, scale_to_proxy, warp_image
from read_node import read_image

CHANNELS = ("red", "green", "blue", "alpha")
_CHANNEL_MASKS = {"rgba": [1, 1, 1, 1], "rgb": [1, 1, 1, 0], "alpha": [0, 0, 0, 1]}
_MERGE_OPERATIONS = {
    "over": lambda a, b: a + b * (1 - a[..., 3:]),
    "stencil": lambda a, b: b * (1 - a[..., 3:]),
    "plus": np.add,
    "minus": np.subtract,
    "multiply": lambda a, b: np.where((a < 0) & (b < 0), a, a * b),
    "max": np.maximum,
    "copy": lambda a, b: a,
}


class _Evaluation:
    """One node at one frame. Each `render_CLASS` method returns the output of a node of that class."""

    def __init__(self, node, frame, proxy_scale, render):
        self.node, self.knobs, self.frame, self.proxy_scale, self.render = node, node.knobs, frame, proxy_scale, render

    def get_input(self, index=0, frame=None):
        return self.render(self.node.inputs[index], self.frame if frame is None else frame)

    def get_value(self, knob_name, default="0"):
        return evaluate_knob(self.node, knob_name, self.frame, default)[0]

    def get_pixels(self, knob_name):
        """Return the components of a knob that holds a position or a size, which NUKE scales in proxy mode."""
        return np.array(evaluate_knob(self.node, knob_name, self.frame)) * self.proxy_scale

    def read_inputs(self):
        """Return input 0 with the output's bounding box, and the rgba of each input there: B, A and any mask."""
        images = [self.get_input(index) for index in range(len(self.node.inputs))]
        boxes = [image.box for image in images]
        box = boxes[0] if self.knobs.get("bbox") == "B" else functools.reduce(Box.get_union, boxes)
        return images[0].with_box(box), *(image.read_layer("rgba", box) for image in images)

    def render_input(self):
        return self.render(self.node.parent.inputs[int(self.knobs.get("number", 0))], self.frame)

    def render_group(self):
        return self.render(self.node.children["Output1"], self.frame)

    render_output = render_dot = render_write = get_input

    def render_read(self):
        frame = self.frame
        if self.knobs.get("before") == self.knobs.get("after") == "black":
            frame = int(np.clip(frame, self.get_value("first"), self.get_value("last")))
        image = scale_to_proxy(read_image(self.node, evaluate_path(self.node, frame)), self.proxy_scale)
        return image if frame == self.frame else Image.from_layers({"rgba": np.zeros_like(image.layers["rgba"])})

    def render_roto(self):
        """Tests draw by setting the node's `draw(frame)`, which gives premultiplied RGBA with row 0 at the top."""
        image, background = self.read_inputs()
        drawing = self.node.draw(self.frame)[::-1] if hasattr(self.node, "draw") else np.zeros_like(background)
        drawn = drawing if self.get_value("replace") else _MERGE_OPERATIONS["over"](drawing, background)
        output = self.knobs.get("output", {"Roto": "alpha", "RotoPaint": "rgba"}[self.node.kind])
        return image.with_layer("rgba", np.where(_CHANNEL_MASKS[output], drawn, background))

    render_rotopaint = render_roto

    def render_stmap(self):
        assert (self.knobs["channels"], self.knobs["uv"]) == ("rgba", "rgb") and "filter" not in self.knobs
        return remap_image(self.get_input(), self.get_input(1))

    def render_switch(self):
        return self.get_input(int(self.get_value("which")))

    def render_copymetadata(self):
        return replace(self.get_input(), metadata=self.get_input().metadata | self.get_input(1).metadata)

    def render_copybbox(self):
        return self.get_input().with_box(self.get_input(1).box)

    def render_shuffle(self):
        image = self.get_input()
        source = image.read_layer(self.knobs.get("in", "rgba"), image.box)
        channels = dict(zip(CHANNELS, source.transpose(2, 0, 1), strict=True))
        channels |= {"black": np.zeros_like(channels["red"]), "white": np.ones_like(channels["red"])}
        pixels = np.dstack([channels[self.knobs.get(name, name)] for name in CHANNELS])
        return image.with_layer(self.knobs.get("out", "rgba"), pixels)

    def render_copy(self):
        assert self.knobs["to0"] == "rgba.alpha"
        (image, b, _), source = self.read_inputs(), self.get_input(1)
        if self.knobs.get("channels") == "all":
            return replace(image, layers=image.layers | source.with_box(image.box).layers)
        layer, _, channel = self.knobs["from0"].partition(".")
        alpha = source.read_layer(layer, image.box)[..., CHANNELS.index(channel or "alpha")]
        return image.with_layer("rgba", np.dstack([b[..., :3], alpha]))

    def render_merge2(self):
        image, b, a = self.read_inputs()
        merged, mix = _MERGE_OPERATIONS[self.knobs["operation"]](a, b), self.get_value("mix", "1")
        return image.with_layer("rgba", merged if mix == 1 else b + (merged - b) * mix)

    def render_keymix(self):
        image, b, a, mask = self.read_inputs()
        return image.with_layer(
            "rgba", np.where(_CHANNEL_MASKS[self.knobs["channels"]], b + (a - b) * mask[..., 3:], b)
        )

    def render_expression(self):
        image, *inputs = self.read_inputs()
        prefixes = {"Expression": [""], "MergeExpression": "BA"}[self.node.kind]
        variables = {
            prefix + letter: pixels[..., index]
            for prefix, pixels in zip(prefixes, inputs, strict=True)
            for index, letter in enumerate("rgba")
        }
        for index in range(4):
            if name := self.knobs.get(f"temp_name{index}"):
                variables[name] = evaluate_expression(
                    self.node, self.knobs[f"temp_expr{index}"], self.frame, **variables
                )
        result = np.empty_like(inputs[0])
        for index in range(4):
            result[..., index] = evaluate_expression(self.node, self.knobs[f"expr{index}"], self.frame, **variables)
        return image.with_layer("rgba", result)

    render_mergeexpression = render_expression

    def render_saturation(self):
        image, b = self.read_inputs()
        luma = b[..., :3] @ [[0.2126], [0.7152], [0.0722]]
        return image.with_layer(
            "rgba", np.dstack([luma + self.get_value("saturation") * (b[..., :3] - luma), b[..., 3]])
        )

    def _apply_filter(self, apply_filter):
        filtered = apply_filter(self.get_input(), self.get_pixels("size")[0])
        image, channel_mask = self.get_input().with_box(filtered.box), _CHANNEL_MASKS[self.knobs["channels"]]
        return image.with_layer("rgba", np.where(channel_mask, filtered.layers["rgba"], image.layers["rgba"]))

    def render_blur(self):
        assert self.knobs["filter"] == "box" and self.get_value("size") <= self.get_value("quality", "15")
        return self._apply_filter(blur_image)

    def render_dilate(self):
        return self._apply_filter(dilate_image)

    def render_crop(self):
        box = Box(*self.get_pixels("box").round().astype(int).tolist())
        image = self.get_input().with_box(box)
        if self.get_value("reformat"):
            assert box[:2] == (0, 0)
            image = replace(image, format=Format(box.right, box.top))
        return image.add_black_border() if self.get_value("crop", "true") else image

    def render_cornerpin2d(self):
        source, target = (np.float32([self.get_pixels(f"{side}{n}") for n in (1, 2, 3, 4)]) for side in ("from", "to"))
        homography = cv2.getPerspectiveTransform(source, target)
        return warp_image(self.get_input(), homography, self.get_value("black_outside", "true"))

    def render_transform(self):
        scale, centre = self.get_value("scale", "1"), self.get_pixels("center")
        matrix = np.diag([scale, scale, 1])
        matrix[:2, 2] = centre * (1 - scale) + self.get_pixels("translate")
        return warp_image(self.get_input(), matrix, self.get_value("black_outside", "true"))

    def render_reformat(self):
        assert (self.knobs["type"], self.knobs["resize"], self.knobs["box_fixed"]) == ("to box", "fill", "true")
        image, size = self.get_input(), [round(self.get_pixels(f"box_{side}")[0]) for side in ("width", "height")]
        scale = max(np.divide(size, image.format[:2]))
        matrix = np.diag([scale, scale, 1])
        matrix[:2, 2] = (size - scale * np.array(image.format[:2])) / 2
        image = replace(warp_image(image, matrix, self.get_value("black_outside")), format=Format(*size))
        return image if self.get_value("pbb") else image.with_box(Box(0, 0, *size))

    def render_timeoffset(self):
        return self.get_input(frame=self.frame - int(self.get_value("time_offset")))

    def render_timewarp(self):
        assert self.knobs["filter"] == "nearest"
        return self.get_input(frame=round(self.get_value("lookup")))

    def render_oflow2(self):
        time = self.get_value("timingFrame2")
        assert self.knobs["timing2"] == "Frame" and self.get_value("input.first") <= time <= self.get_value(
            "input.last"
        )
        before, after = (self.get_input(frame=frame) for frame in (math.floor(time), math.ceil(time)))
        assert before.box == after.box
        return before.with_layer("rgba", before.layers["rgba"] * (1 - time % 1) + after.layers["rgba"] * (time % 1))


def render_node(node, frame, proxy_scale=1):
    """Return the node's output, a `nuke_image.Image`."""
    images = {}

    def render_cached(node, frame):
        if (id(node), frame) not in images:
            images[id(node), frame] = render_uncached(node, frame)
        return images[id(node), frame]

    def render_uncached(node, frame):
        if isinstance(node, SimpleNamespace):  # from `mock_nuke.make_footage`
            layers = {"rgba": node.pixels(frame)[::-1], **getattr(node, "layers", {})}
            return scale_to_proxy(Image.from_layers(layers), proxy_scale)
        evaluation = _Evaluation(node, frame, proxy_scale, render_cached)
        if node.kind != "Group" and evaluation.get_value("disable"):
            return evaluation.get_input()
        return getattr(evaluation, f"render_{node.kind.lower()}")()

    return render_cached(node, frame)
