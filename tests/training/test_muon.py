import torch

from udclib.training.muon import Muon, suits_muon


def test_a_step_goes_equally_far_in_every_direction_of_the_gradient():
    seed = torch.Generator().manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(n, 16, generator=seed))[0] for n in (16, 144))
    weight = torch.zeros(16, 16, 3, 3).to(memory_format=torch.channels_last).requires_grad_()
    weight.grad = (left * torch.logspace(0, -1.5, 16) @ right.T).view(16, 16, 3, 3)
    optimizer = Muon([weight], torch.tensor(1 / (0.2 * 12)), 0, torch.float32)
    optimizer.step()
    moved = (left.T @ weight.detach().flatten(1) @ right).diag()
    assert moved.max() < -0.6 and moved.min() > -1.25


def test_only_hidden_matrices_suit_it():
    shapes = [(32, 32, 1, 1), (32,), (32, 1, 3, 3), (12, 32, 3, 3)]
    assert [suits_muon(torch.empty(shape)) for shape in shapes] == [True, False, False, False]
