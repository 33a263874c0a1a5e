"""A test network written as ONNX, in each of the layouts that users bring."""

import copy
import warnings

import onnx
import torch
from torch import nn


class _NonMaxSuppression(torch.autograd.Function):
    @staticmethod
    def forward(context, boxes, scores):
        return torch.zeros(20, 3, dtype=torch.long)

    @staticmethod
    def symbolic(graph, boxes, scores):
        limits = [graph.op("Constant", value_t=torch.tensor([value])) for value in (20, 0.7)]
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


class Exported(nn.Module):
    def __init__(self, net, layout, reweigh=1.0):
        super().__init__()
        self.net, self.layout, self.reweigh = net, layout, reweigh

    def forward(self, x):
        boxes, logits, anchors = self.net(x)
        corners, scores = self.net.corners(boxes, anchors), logits.sigmoid()
        if self.reweigh != 1:  # makes a head that the exporter must not take for a plain one
            scores = scores * self.reweigh
        if self.layout == "raw":
            start, end = corners[:, :2], corners[:, 2:]
            return torch.cat([(start + end) / 2, end - start, scores], 1)
        best, index = scores.max(1, keepdim=True)
        rows = torch.cat([corners, best, index.to(x.dtype)], 1).transpose(1, 2)
        if self.layout == "end-to-end":
            return rows.gather(1, best[:, 0].topk(84)[1][..., None].expand(-1, -1, 6))
        if self.layout == "nms":
            return rows[:, _NonMaxSuppression.apply(corners.transpose(1, 2), best)[:, 2]]
        return rows


class ClassicV5(nn.Module):
    """Three anchors for each cell, and objectness."""

    def __init__(self, net):
        super().__init__()
        self.net, self.row = net, 5 + net.classes
        self.heads = nn.ModuleList(nn.Conv2d(2 * s, 3 * self.row, 1) for s in net.strides)

    def forward(self, x):
        tables = []
        for head, maps in zip(self.heads, self.net.features(x), strict=True):
            rows = head(maps).view(1, 3, self.row, -1).transpose(2, 3).sigmoid()
            tables.append(torch.cat([rows[..., :4] * 60, rows[..., 4:]], 3).flatten(1, 2))
        return torch.cat(tables, 1)


def save(module, path, shape=(1, 3, 96, 96), *, dynamic=False, half=False, opset=17, **metadata):
    module = copy.deepcopy(module).eval().to(memory_format=torch.contiguous_format)
    example = torch.zeros(shape)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.half() if half else module,
            (example.half() if half else example,),
            path,
            input_names=["images"],
            output_names=["output0"],
            dynamic_axes={"images": {0: "batch", 2: "height", 3: "width"}} if dynamic else None,
            opset_version=opset,
            dynamo=False,
        )
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path
