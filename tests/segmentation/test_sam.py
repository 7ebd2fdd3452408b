"""SAM on the real facebook/sam2.1-hiera-tiny, and the first generation on a tiny random model."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from udclib import UDCError
from udclib.cli import main
from udclib.segmentation import SAM, finetune_sam, guide_image
from udclib.segmentation.sam_finetuning import mask_loss
from udclib.segmentation.sam_network import SamNetwork

TINY = SAM("facebook/sam2.1-hiera-tiny", points=3, min_iou=0.7, min_stability=0.85)


def lights(seed):
    """Nine coloured lights, and the same through a panel that spreads, clips and dims them."""
    generator, axis = torch.Generator().manual_seed(seed), torch.linspace(0, 3, 192)
    clean = torch.full((3, 192, 192), 0.05)
    for row, column in itertools.product(range(3), repeat=2):
        (height, width, power), colour = torch.rand(2, 3, generator=generator)
        y, x = (
            (axis - row - 0.5) / (0.12 + 0.15 * height),
            (axis - column - 0.5) / (0.12 + 0.15 * width),
        )
        inside = y[:, None].abs() ** (1.5 + 3 * power) + x.abs() ** (1.5 + 3 * power) < 1
        clean[:, inside] = 0.4 + 0.6 * colour[:, None]
    flared = (clean + 4 * F.avg_pool2d(clean, 17, 1, 8, count_include_pad=False)).clamp(max=1)
    return (0.4 * flared + 0.02 * torch.randn(clean.shape, generator=generator)).clamp(0, 1), clean


@pytest.mark.slow
def test_masks_land_on_the_objects_of_a_wide_image():
    image = torch.full((1, 3, 120, 300), 0.1)
    image[0, 0, 30:90, 200:285] = 0.9
    (masks,) = TINY(image)
    box = image[0, 0] > 0.5
    assert ((masks & box).sum((1, 2)) / (masks | box).sum((1, 2))).max() > 0.95


@pytest.mark.slow
def test_finetuning_raises_the_iou_on_held_out_images(tmp_path):
    training, held_out = map(lights, (0, 1)), map(lights, (2, 3))
    result = finetune_sam(
        training, tmp_path / "sam", TINY, validation=held_out, steps=16, learning_rate=1e-4
    )
    print(f"held-out IoU {result.iou_before:.3f} before, {result.iou_after:.3f} after")
    assert result.iou_after > result.iou_before + 0.05

    sources = TINY.model, result.segmenter.model
    stock, tuned = (
        SamNetwork(source, torch.device("cpu")).model.state_dict() for source in sources
    )
    changed = {key.split(".")[0] for key in stock if not stock[key].equal(tuned[key])}
    assert changed == {"mask_decoder"}


@pytest.mark.slow
def test_first_generation_sam_leaves_out_its_padding(tmp_path, capsys):
    from transformers import SamConfig, SamModel

    vision = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "mlp_dim": 16}
    config = SamConfig(
        vision_config=vision | {"image_size": 64, "global_attn_indexes": [0]},
        prompt_encoder_config={"image_size": 64},
    )
    SamModel(config).save_pretrained(tmp_path)
    network, image = SamNetwork(str(tmp_path), torch.device("cpu")), torch.rand(3, 50, 100)
    logits, iou = network.predict(network.embed(image), torch.tensor([[0.5, 0.5]]))
    assert logits.shape == (1, 3, 8, 16) and iou.shape == (1, 3)
    # Random weights are confident of nothing, and without masks the guide is the image.
    assert guide_image(image[None], SAM(tmp_path, points=2)).equal(image[None])

    for side in "LQ", "HQ":
        (tmp_path / side).mkdir()
        Image.new("RGB", (40, 30)).save(tmp_path / side / "a.png")
    with pytest.raises(SystemExit):
        main(["finetune-sam", str(tmp_path), "-o", str(tmp_path / "new"), "--model", str(tmp_path)])
    assert "found no masks" in capsys.readouterr().err and not (tmp_path / "new").exists()

    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(UDCError, match="Cannot load the segmenter"):
        SamNetwork(str(tmp_path), torch.device("cpu"))


def test_the_loss_follows_the_best_candidate_and_trains_the_iou_head():
    masks = torch.zeros(1, 8, 8, dtype=torch.bool)
    masks[:, :4] = True
    logits = torch.stack(
        [
            torch.where(masks, -20.0, 20.0),
            torch.where(masks, 20.0, -20.0),
            torch.full((1, 8, 8), 20.0),
        ],
        1,
    )
    assert mask_loss(logits, torch.tensor([[0, 1, 0.5]]), masks, 1) == pytest.approx(0, abs=1e-6)
    assert mask_loss(logits, torch.tensor([[0, 0, 0.5]]), masks, 1) == pytest.approx(1 / 3)
    undecided = mask_loss(torch.zeros(1, 3, 8, 8), torch.zeros(1, 3), masks, 2)
    assert undecided == pytest.approx(0.693147 + 2 * (1 - 33 / 65))


def test_an_existing_folder_is_refused_before_any_work(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UDCError, match="exists"):
        finetune_sam([], tmp_path)
    with pytest.raises(UDCError, match="Cannot write"):
        finetune_sam([], tmp_path / "notes.txt" / "sam")
