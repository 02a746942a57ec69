import torch
from kornia import augmentation, color, enhance, feature, filters, geometry, losses, morphology

SIZE = (16, 16)


def pictures(device, channels=3, size=SIZE):
    return torch.rand(2, channels, *size).to(device)


def warps(device):
    corners = torch.tensor([[[0.0, 0], [15, 0], [15, 15], [0, 15]]]).repeat(2, 1, 1)
    homography = geometry.get_perspective_transform(corners.to(device), (corners + torch.randn(2, 4, 2)).to(device))
    x = pictures(device).requires_grad_()
    warped = geometry.warp_perspective(x, homography, SIZE)
    return homography, warped, torch.autograd.grad(warped, x, pictures(device))


def blurs_and_edges(device):
    x = pictures(device)
    return filters.gaussian_blur2d(x, (3, 3), (1.0, 1.0)), filters.sobel(x), feature.harris_response(x)


def augmenting(device):
    """Its parameters are drawn on the CPU, for any device."""
    steps = augmentation.RandomHorizontalFlip(p=1), augmentation.RandomAffine(20, (0.1, 0.1), p=1)
    return augmentation.AugmentationSequential(*steps)(pictures(device))


def more_augmenting(device):
    steps = (
        *(augmentation.ColorJitter(0.2, 0.2, 0.2, 0.1), augmentation.RandomResizedCrop((12, 12))),
        *(augmentation.RandomPerspective(p=1), augmentation.RandomErasing(p=1), augmentation.RandomGrayscale()),
        *(augmentation.RandomGaussianBlur((3, 3), (0.5, 1), p=1), augmentation.RandomMotionBlur(3, 30, 0.5, p=1)),
    )
    return [step(pictures(device)) for step in steps]


def more_filters(device):
    x = pictures(device)
    return {
        "median": filters.median_blur(x, (3, 3)),
        "bilateral": filters.bilateral_blur(x, (3, 3), 0.5, (1.0, 1.0)),
        "canny": filters.canny(x),
        "opening": morphology.opening(x, torch.ones(3, 3).to(device)),
        "colours": (color.rgb_to_hsv(x), color.rgb_to_lab(x) / 100),
        "equalised": (enhance.equalize(x), enhance.equalize_clahe(x, grid_size=(2, 2))),
        "ssim": losses.ssim_loss(x, pictures(device), 5),
        "pyramid": geometry.build_pyramid(x, 2),
    }


def estimation(device):
    points = 2 * torch.rand(1, 12, 2)
    moved = geometry.transform_points((torch.eye(3) + 0.05 * torch.randn(3, 3))[None], points).to(device)
    points = points.to(device)
    ransac = geometry.RANSAC("homography", inl_th=0.01, batch_size=16, max_iter=2)(points[0], moved[0])[0]
    return geometry.find_homography_dlt(points, moved), ransac / ransac[2, 2]


def features(device):
    x = filters.gaussian_blur2d(pictures("cpu", 1, (48, 48))[:1], (5, 5), (1.5, 1.5)).to(device)
    frames, responses, descriptors = feature.SIFTFeature(8, device=torch.device(device))(x)
    return frames / 48, responses, feature.match_snn(descriptors[0], descriptors[0].flip(0), 0.9)[1]


def descriptors(device):
    described = feature.SIFTDescriptor(16, 4, 2).to(device)(torch.rand(6, 1, *SIZE).to(device))
    return described, feature.match_mnn(described[:3], described[3:])


JOBS = warps, blurs_and_edges, augmenting
MORE_JOBS = more_augmenting, more_filters, estimation, features, descriptors
