import numpy as np
import torch

from orbitrt.compress.recovery import graph_teacher, model_labelled
from orbitrt.data.dataset import load_dataset
from orbitrt.export.checking import Scorer
from orbitrt.export.master import load_master
from orbitrt.export.quantizing import Trials
from orbitrt.runtime.backends import load_backend
from orbitrt.runtime.boxes import iou
from orbitrt.runtime.camera import Camera
from orbitrt.training.loss import DetectionLoss
from tests.support import scenes
from tests.support.networks import as_input


def test_imitating_a_graph_pulls_a_student_towards_it(model, net, rng):
    master, images = load_master(model), as_input([scenes.scene(rng)[0] for _ in range(2)])
    taught = graph_teacher(master)(images)
    torch.testing.assert_close(taught[1], net(images)[1].transpose(1, 2), atol=1e-3, rtol=1e-3)

    loss = DetectionLoss(master.network, focal=False)
    outputs = [(each + torch.randn_like(each)).requires_grad_() for each in taught]
    astray = loss.imitation(outputs, taught, images)
    assert all(astray[k] > least for k, least in loss.imitation(taught, taught, images).items())
    sum(astray.values()).backward()
    assert all(((o - t) * o.grad).sum() > 0 for o, t in zip(outputs, taught, strict=True))


def test_the_originals_boxes_become_labels_in_its_own_classes(model, data):
    master, samples = load_master(model), load_dataset(data).train[:4]
    agnostic = Trials(master, Scorer(master.network, Camera(), None), load_backend("onnxruntime"))
    for sample, labelled in zip(samples, model_labelled(agnostic, samples, 0.25), strict=True):
        truth, ours = (each.labels_for(96, 96, np.arange(2)) for each in (sample, labelled))
        overlap = iou(truth.xyxy[:, None], ours.xyxy)
        assert (
            overlap.max(1).min() > 0.6 and (ours.classes[overlap.argmax(1)] == truth.classes).all()
        )
