import gpytorch
import torch
from gpytorch import kernels, likelihoods, mlls, settings, variational


class Prior:
    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


class Exact(Prior, gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel):
        super().__init__(x, y, likelihoods.GaussianLikelihood())
        self.mean, self.kernel = gpytorch.means.ConstantMean(), kernels.ScaleKernel(kernel)


class Variational(Prior, gpytorch.models.ApproximateGP):
    def __init__(self, inducing):
        # Without noise in its first mean, which each device would draw differently.
        distribution = variational.CholeskyVariationalDistribution(len(inducing), mean_init_std=0)
        super().__init__(variational.VariationalStrategy(self, inducing, distribution))
        self.mean, self.kernel = gpytorch.means.ConstantMean(), kernels.ScaleKernel(kernels.RBFKernel())


def data(device):
    x = 4 * torch.rand(16, 2)
    return x.to(device), (x.sum(1).sin() + 0.1 * torch.randn(16)).to(device)


def fit_and_predict(model, objective, x, y):
    optimizer, losses, unseen = torch.optim.SGD(objective.parameters(), lr=0.1), [], data(x.device)[0]
    for _ in range(2):
        optimizer.zero_grad()
        losses.append(-objective(model(x), y))
        losses[-1].backward()
        optimizer.step()
    objective.eval()
    with torch.no_grad():
        predicted = objective.likelihood(model(unseen))
        return losses, list(objective.parameters()), predicted.mean, predicted.variance


def exact(device, kernel=kernels.RBFKernel):
    x, y = data(device)
    model = Exact(x, y, kernel()).to(device)
    return fit_and_predict(model, mlls.ExactMarginalLogLikelihood(model.likelihood, model), x, y)


def approximate(device, likelihood=likelihoods.GaussianLikelihood, label=lambda y: y):
    x, y = data(device)
    model = Variational(x[:4].cpu() + 0.1)
    return fit_and_predict(model, mlls.VariationalELBO(likelihood(), model, len(y)).to(device), x, label(y))


def classification(device):
    return approximate(device, likelihoods.BernoulliLikelihood, lambda y: (y > 0).float())


def other_kernels(device):
    return [exact(device, kernel) for kernel in (kernels.MaternKernel, kernels.PeriodicKernel)]


def interpolated(device):
    return exact(device, lambda: kernels.GridInterpolationKernel(kernels.RBFKernel(), 8, 2, [(-1, 5)] * 2))


def iterative(device):
    """What more than 800 points take: conjugate gradients with a preconditioner, and Lanczos for the variances."""
    (x, y), (unseen, _) = data(device), data(device)
    model = Exact(x, y, kernels.RBFKernel()).to(device)

    def loss_and_gradients():
        loss = mlls.ExactMarginalLogLikelihood(model.likelihood, model)(model(x), y)
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    by_cholesky = loss_and_gradients()
    with settings.max_cholesky_size(0), settings.min_preconditioning_size(0), settings.max_preconditioner_size(4):
        with settings.num_trace_samples(4000):  # an estimate from random probes, which differ between devices
            torch.testing.assert_close(loss_and_gradients(), by_cholesky, rtol=0, atol=0.02)
        with torch.no_grad(), settings.fast_pred_var(), settings.eval_cg_tolerance(1e-5):
            predicted = model.eval()(unseen)
            return predicted.mean, predicted.variance


JOBS = exact, approximate
MORE_JOBS = classification, other_kernels, interpolated, iterative
