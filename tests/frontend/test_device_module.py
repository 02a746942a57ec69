import pytest
import torch


@pytest.mark.parametrize("device", [None, 0, "ocl", "ocl:0", torch.device("ocl"), torch.device("ocl", 0)])
def test_every_way_to_name_a_device(device):
    properties = torch.ocl.get_device_properties(device)
    assert properties.name == torch.ocl.get_device_name(device) == torch.ocl.get_device_name()
    assert properties.total_memory == torch.ocl.mem_get_info(device)[1]
    assert properties.multi_processor_count > 0
    assert torch.ocl.current_stream(device).device == torch.device("ocl:0")


@pytest.mark.parametrize(
    "function", ["get_device_name", "set_device", "synchronize", "memory_allocated", "get_rng_state", "current_stream"]
)
@pytest.mark.parametrize(
    "device, error, message",
    [("cpu", ValueError, "Expected an ocl device"), (99, RuntimeError, "no ocl:99"), (0.5, TypeError, "0.5")],
)
def test_a_bad_device_is_named(function, device, error, message):
    with pytest.raises(error, match=message):
        getattr(torch.ocl, function)(device)
    assert torch.ocl.current_device() == 0


def test_a_missing_device_holds_no_tensor():
    with pytest.raises(RuntimeError, match="there is no ocl:20"):
        torch.empty(1, device="ocl:20")


def test_it_is_the_accelerator():
    assert torch.accelerator.current_accelerator(check_available=True).type == "ocl"
    assert torch.accelerator.device_count() == torch.ocl.device_count()
    assert torch.get_device_module() is torch.ocl
    assert torch.empty(1, device=0).is_ocl and torch.ocl.is_initialized()
    assert torch.bfloat16 in torch.accelerator.get_device_capability()["supported_dtypes"]


def test_contexts_that_do_nothing():
    with torch.ocl.device(None), torch.ocl.device(-1), torch.ocl.device_of(torch.ones(1)):
        assert torch.ocl.current_device() == 0


def draw(**options):
    return torch.rand(5, device="ocl", **options).tolist()


@pytest.mark.parametrize("seed", [torch.manual_seed, torch.ocl.manual_seed, torch.ocl.manual_seed_all])
def test_a_seed_repeats_its_numbers(seed):
    seed(5)
    first, second = draw(), draw()
    seed(5)
    assert draw() == first != second
    assert torch.ocl.initial_seed() == torch.ocl.default_generators[0].initial_seed() == 5
    torch.ocl.seed()
    assert draw() != first


def test_the_state_resumes_the_sequence():
    draw()
    state, states = torch.ocl.get_rng_state(), torch.ocl.get_rng_state_all()
    with torch.random.fork_rng(devices=[0], device_type="ocl"):
        expected = draw()
    assert draw() == expected
    torch.ocl.set_rng_state(state)
    assert draw() == expected
    torch.ocl.set_rng_state_all(states)
    assert draw() == expected
    with pytest.raises(RuntimeError, match="wrong size"):
        torch.ocl.set_rng_state(torch.get_rng_state())


def test_a_generator_is_independent_of_the_default():
    generator, default = torch.Generator("ocl").manual_seed(1), torch.ocl.get_rng_state()
    twin = generator.clone_state()
    assert draw(generator=generator) == draw(generator=twin) != draw(generator=generator)
    assert torch.equal(torch.ocl.get_rng_state(), default)
    with pytest.raises(RuntimeError, match="Expected a 'ocl' device type for generator but found 'cpu'"):
        draw(generator=torch.Generator())
