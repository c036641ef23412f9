"""The public face of a model, in a file or in Redis.

Methods import what they need, so that `status` and `publish` never load torch, and a model in a
file never loads redis-py.
"""

from upland.classifier.answers import Answers
from upland.classifier.changes import Changes
from upland.classifier.curating import Curating


class Classifier(Answers, Changes, Curating):
    """Opens the model at a path or a Redis URL, or creates it.

    It is safe to share between threads, and can be pickled for other processes.

    `settings` are the fields of `Settings`: learner, options, preset, backbone, size, pooling,
    memory, selection, seed, images and image_store. An existing model refuses any that contradict
    its own. Wherever a method takes a `version`, that is a kept version's number or a tag.
    """
