"""With this folder on PYTHONPATH, each preset is the tiny backbone, in every process."""

import os

from upland.backbones import presets

for recipes in (presets.PHOTOS, presets.THUMBNAILS):
    recipes.update(dict.fromkeys(recipes, presets.Recipe(os.environ["TINY_BACKBONE"], 32)))
