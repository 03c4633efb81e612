"""A data set and a recipe that train in seconds."""

from PIL import Image

RECIPE = """
epochs = 2
batch_size = 4
averaging_epochs = 1
validation_share = 0.25
pretrained = false
preprocessing = { height = 32, width = 64, follow_retina = true }
augmentation = { degrade = 0.5, off_fovea = 0.5, clahe = 0.5, impostors = 0.3 }
loss.domain = 0
"""
NETWORKS = {
    "physiospeck": """
stem_width = 8
morphology_width = 8
physics_width = 8
fusion_width = 8
head_width = 8
""",
    "psf": 'backbone = "test_efficientnet"\nfusion_width = 8\nrefined_width = 8\nhead_width = 8',
    "baseline": 'backbone = "test_convnext"',
}


def write_recipe(directory, network="physiospeck"):
    path = directory / f"{network}.toml"
    path.write_text(f'{RECIPE}[network]\nname = "{network}"\n{NETWORKS[network]}')
    return path


def write_dataset(directory, synthetic_bscans):
    """Six scans of each of two labels, and an empty file."""
    for name in ("healthy", "oedema"):
        (directory / name).mkdir(parents=True)
        for index in range(6):
            Image.fromarray(synthetic_bscans[name][::2, index::3]).save(
                directory / name / f"{index}.bmp"
            )
    (directory / "oedema/broken.png").touch()
    return directory
