import torch

from fairkernels.data.digits import CORRELATIONS, rotate, rotate_and_colour, small_digits


def test_a_quarter_turn_matches_rot90():
    images = torch.rand(3, 8, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(rotate(images, 90), images.rot90(1, (1, 2)), atol=1e-5, rtol=0)


def test_colour_follows_the_label_as_often_as_stated():
    digits = rotate_and_colour(*small_digits())
    assert torch.equal(digits.images.sum((2, 3)).argmax(1), digits.colours)
    for index, correlation in enumerate(CORRELATIONS):
        agrees = (digits.colours == digits.labels)[digits.environments == index]
        assert abs(agrees.float().mean() - correlation) < 0.07
