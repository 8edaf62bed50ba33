"""Working programs that use the corners of torch. Watching one must not change what it returns."""

import copy
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import func, nn
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad, functional
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))


def curve(x):
    """It has the operations whose gradients take another formula under a dispatch mode."""
    return (x.sin() * x.prod() + x.cumprod(0).masked_fill(x > 1, x[0])).softmax(0)


def smooth(x):
    return (x.sin() * x.sum()).softmax(0)


def height(x):
    return curve(x).square().sum()


def point():
    return torch.randn(4, requires_grad=True)


def trained(model, *inputs):
    """The output and the gradients."""
    output = model(*inputs)
    output.square().sum().backward()
    return output, [parameter.grad for parameter in model.parameters()]


def differentiated(function, x):
    y = function(x)
    return y, torch.autograd.grad(y.sum(), x)


# Batched gradients and function transforms


@program
def vectorized_jacobian():
    return functional.jacobian(nn.Linear(4, 2), torch.ones(4), vectorize=True)


@program
def vectorized_jacobians():
    forward = functional.jacobian(smooth, point(), vectorize=True, strategy="forward-mode")
    return forward, functional.jacobian(curve, point(), vectorize=True)


@program
def vectorized_hessian():
    forward = functional.hessian(torch.norm, point(), vectorize=True, outer_jacobian_strategy="forward-mode")
    return forward, functional.hessian(height, point(), vectorize=True)


@program
def batched_gradients():
    x = point()
    return torch.autograd.grad(curve(x), x, torch.eye(4), is_grads_batched=True)


@program
def products_with_vectors():
    x, v = point(), torch.randn(4)
    return functional.vjp(curve, x, v), functional.jvp(curve, x, v), functional.hvp(height, x, v)


@program
def gradient_penalty():
    x = point()
    (slope,) = torch.autograd.grad(height(x), x, create_graph=True)
    slope.square().sum().backward()
    return slope, x.grad


@program
def gradcheck():
    x = torch.randn(4, dtype=torch.float64, requires_grad=True)
    return torch.autograd.gradcheck(curve, x, check_batched_grad=True, check_forward_ad=True)


@program
def gradient_edges():
    x = point()
    y = x.exp()
    edge = torch.autograd.graph.get_gradient_edge
    return torch.autograd.grad(edge(y.sum()), [edge(y), edge(x)], torch.ones(()))


@program
def vmap():
    return func.vmap(curve)(torch.randn(3, 4)), func.vmap(F.dropout, randomness="different")(torch.ones(3, 4))


@program
def per_sample_gradients():
    model = network()

    def loss(parameters, x):
        return func.functional_call(model, parameters, x).square().sum()

    return func.vmap(func.grad(loss), in_dims=(None, 0))(dict(model.named_parameters()), torch.randn(3, 4))


@program
def jacrev_jacfwd_hessian():
    x = torch.randn(4)
    return func.jacrev(curve)(x), func.jacrev(curve, chunk_size=1)(x), func.jacfwd(curve)(x), func.hessian(height)(x)


@program
def vjp_called_later():
    y, pull_back = func.vjp(curve, point())
    return y, pull_back(torch.ones(4)), func.jvp(curve, (point(),), (torch.ones(4),))


@program
def backward_through_transforms():
    x = point()
    (func.grad(height)(x).square().sum() + func.vmap(curve)(x.expand(2, 4)).square().sum()).backward()
    return x.grad


@program
def autograd_inside_vmap():
    x = point()
    y = curve(x)
    return func.vmap(lambda v: torch.autograd.grad(y, x, v, retain_graph=True)[0])(torch.eye(4))


@program
def functionalize():
    def in_place(x):
        y = x.clone()
        y.view(2, 2).mul_(2)[0].add_(torch.ones(2))
        return y

    return func.functionalize(in_place)(torch.randn(4)), differentiated(func.functionalize(in_place), point())


@program
def linearize():
    y, push_forward = func.linearize(lambda x: x.sin() * x, torch.randn(4))
    return y, push_forward(torch.ones(4))


@program
def forward_mode():
    x = point()
    with forward_ad.dual_level():
        y = smooth(forward_ad.make_dual(x, torch.ones(4))) * torch.ones(4)
        (slope,) = torch.autograd.grad(y[0], x, retain_graph=True)
        return tuple(forward_ad.unpack_dual(y)), tuple(forward_ad.unpack_dual(slope))


# Autograd's other features


@program
def checkpoints():
    def block(x):
        return F.dropout(x.exp()).sin()

    x = point()
    for reentrant in (False, True):
        checkpoint(block, x, use_reentrant=reentrant).sum().backward()
    return x.grad


@program
def selective_checkpoint():
    def policy(context, operator, *args, **kwargs):
        keep = operator is torch.ops.aten.addmm.default
        return CheckpointPolicy.MUST_SAVE if keep else CheckpointPolicy.PREFER_RECOMPUTE

    def contexts():
        return create_selective_checkpoint_contexts(policy)

    model = network()
    return differentiated(lambda x: checkpoint(model, x[None], use_reentrant=False, context_fn=contexts), point())


@program
def saved_tensor_hooks():
    unpacked = []
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: unpacked.append(1) or saved):
        result = differentiated(lambda x: x.prod().exp(), point())
    return result, len(unpacked)


@program
def hooks_on_a_product():
    x, seen = point(), []
    y = x.prod()
    y.grad_fn.register_hook(lambda results, _: (results[0].clamp(-0.01, 0.01),))
    x.register_hook(seen.append)
    y.backward()
    return x.grad, seen


@program
def optimizer_inside_backward():
    model = network()
    for parameter in model.parameters():
        optimizer = torch.optim.SGD([parameter], lr=0.1)
        parameter.register_post_accumulate_grad_hook(lambda _, optimizer=optimizer: optimizer.step())
    return trained(model, torch.randn(3, 4)), model.state_dict()


@program
def anomaly_detection():
    with torch.autograd.set_detect_anomaly(True):
        return differentiated(height, point())


@program
def optimizers():
    model, x = network(), torch.randn(3, 4)

    def closure():
        model.zero_grad()
        loss = model(x).square().sum()
        loss.backward()
        return loss

    torch.optim.LBFGS(model.parameters(), max_iter=2).step(closure)
    torch.optim.AdamW(model.parameters(), fused=True).step(closure=closure)
    torch.optim.Adam(model.parameters(), foreach=True).step()
    torch.optim.SGD([{"params": iter(model.parameters())}], lr=0.1).step()
    return model.state_dict()


@program
def an_optimizer_step_that_raises():
    model = network()
    try:
        torch.optim.LBFGS(model.parameters()).step(lambda: 1 / 0)
    except ZeroDivisionError:
        with FlopCounterMode(display=False) as counter:
            result = trained(model, torch.randn(3, 4))
    return result, counter.get_total_flops(), model(torch.ones(4))


# Higher-order operators, compilers and tracers


@program
def cond():
    x = torch.randn(4)
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))


@program
def cond_with_a_gradient():
    model = nn.Linear(4, 4)
    x = point()
    torch.cond(x.sum() > 0, lambda x: model(x).sin(), lambda x: model(x).cos(), (x,)).sum().backward()
    return x.grad, model.weight.grad


@program
def while_loop():
    from torch._higher_order_ops import while_loop

    return while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (torch.tensor(0), torch.randn(4)))


@program
def flex_attention():
    from torch.nn.attention.flex_attention import flex_attention

    q, bias = torch.randn(1, 1, 4, 16), torch.randn(4)
    return flex_attention(q, q, q, score_mod=lambda score, batch, head, row, column: score + bias[column])


@program
def compiled():
    return trained(torch.compile(network(), backend="aot_eager", fullgraph=True), torch.randn(3, 4))


@program
def compiled_under_its_own_stance():
    with torch.compiler.set_stance("default"):
        return trained(torch.compile(network(), backend="eager", fullgraph=True), torch.randn(3, 4))


@program
def export():
    model, x = network(), torch.randn(3, 4)
    exported = [torch.export.export(model, (x,), strict=strict) for strict in (True, False)]
    return [(one.graph_module.code, one.module()(x)) for one in exported]


@program
def export_of_cond():
    torch.compiler.reset()  # an older torch refuses to compile `cond` more than eight times
    class Gate(nn.Linear):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: x @ self.weight, lambda x: x.cos(), (x,))

    x = torch.randn(3, 4)
    return torch.export.export(nn.Sequential(Gate(4, 4)), (x,), strict=True).module()(x)


@program
def graph_breaks_counted():
    return torch._dynamo.explain(network())(torch.randn(3, 4)).graph_count


@program
def fx_traces():
    model, x = network(), torch.randn(3, 4)
    traced = torch.fx.symbolic_trace(model)
    return traced.code, traced(x), make_fx(model)(x)(x), make_fx(curve, tracing_mode="symbolic")(x[0])(x[1])


@program
def jit_trace():
    traced = torch.jit.trace(nn.Sequential(nn.Conv1d(1, 2, 3), nn.BatchNorm1d(2)), torch.randn(3, 1, 4))
    return trained(traced, torch.randn(3, 1, 4))


@program
def jit_trace_that_computes_with_sizes():
    def reshaped(x):
        rows, columns = x.shape
        return x.view(rows * 2, -1) + torch.arange(rows).sum() + torch.stack([rows, columns]).sum() + (x < rows).sum()

    traced = torch.jit.trace(reshaped, torch.randn(3, 4), check_trace=False)
    return traced.code, traced(torch.randn(5, 4))


@program
def jit_script():
    scripted = torch.jit.script(network())
    for _ in range(3):  # it optimises itself after the first calls
        scripted.zero_grad()
        result = trained(scripted, torch.randn(3, 4))
    return result


# Other kinds of tensor


@program
def sparse():
    x = torch.randn(4, 4, requires_grad=True)
    matrix = torch.eye(4).to_sparse().requires_grad_()
    (torch.sparse.mm(matrix * 2, x).sum() + (torch.eye(4).to_sparse_csr() @ x).sum()).backward()
    return x.grad, matrix.grad, matrix.detach().coalesce().mul_(2), torch.sparse.softmax(matrix, 1)


@program
def sparse_embedding():
    table = nn.Embedding(5, 3, sparse=True)
    result = trained(table, torch.tensor([1, 2, 2]))
    torch.optim.SparseAdam(table.parameters()).step()
    return result, table.weight


@program
def nested():
    results = []
    for layout in (torch.strided, torch.jagged):
        rows = [torch.randn(2, 4), torch.randn(3, 4)]
        x = torch.nested.nested_tensor(rows, layout=layout, requires_grad=True)
        y = torch.nested.to_padded_tensor(nn.Linear(4, 2)(x).relu(), 0.0)
        y.sum().backward()
        results += [y, x.grad.unbind()]
    return results


@program
def transformer_fast_path():
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    padding = torch.tensor([[False, False, True], [False, False, False]])
    with torch.no_grad():
        return nn.TransformerEncoder(layer, 1).eval()(torch.randn(2, 3, 8), src_key_padding_mask=padding)


@program
def quantized():
    q = torch.quantize_per_tensor(torch.randn(3, 4), 0.1, 0, torch.qint8)
    model = torch.ao.quantization.quantize_dynamic(network())
    return q.clone().relu_().int_repr(), q[1:].dequantize(), model(torch.randn(3, 4))


@program
def mkldnn():
    x = torch.randn(3, 4)
    return x.to_mkldnn().relu_().to_dense() if torch.backends.mkldnn.is_available() else x


@program
def meta():
    with torch.device("meta"):
        model = network()
        output, _ = trained(model, F.dropout(torch.randn(3, 4)))
    model.to_empty(device="cpu")[0].reset_parameters()
    return output.shape, model[0](torch.ones(4))


@program
def fake():
    with FakeTensorMode():
        output, gradients = trained(network(), torch.randn(3, 4))
    return output.shape, gradients[0].shape


@program
def complex_numbers():
    z = torch.randn(4, 4, dtype=torch.complex64, requires_grad=True)
    y = torch.fft.fft(z.conj() @ z.mH).abs().sum() + z.conj().imag.exp().sum() + torch.view_as_real(z).prod()
    y.backward()
    return y, z.grad, (z.detach().conj().imag * 2).tolist()


@program
def kernels_that_conjugate():
    z = torch.randn(3, 3, dtype=torch.complex64)
    with torch.inference_mode():
        composite = torch.fft.hfft(z), torch.linalg.vecdot(z, z)
    return torch.linalg.pinv(z), composite


@program
def rare_dtypes():
    x = torch.randn(4)
    narrow = [x.to(dtype).clone().float() for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16)]
    return narrow, torch.view_as_real(x.to(torch.complex32)), x.abs().to(torch.uint16).clone().int()


@program
def numbers_and_literals():
    x = torch.arange(4, dtype=torch.uint8)
    half = torch.ones(2, dtype=torch.float16)
    return x + 1, x * 0.5, 2 - x, half * 1e-9 * 1e9, half / 70000, torch.tensor([1.5, 2]), torch.where(x > 1, 1.0, 0)


class Tagged(torch.Tensor):
    """A subclass that keeps its type through `__torch_function__`."""


class Wrapper(torch.Tensor):
    """A subclass that holds another tensor, and does not tell torch so."""

    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, strides=inner.stride(), dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda wrapper: wrapper.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, operator(*args, **kwargs))


@program
def subclass_with_torch_function():
    y, slopes = differentiated(height, torch.randn(4).as_subclass(Tagged).requires_grad_())
    return y, slopes, type(y).__name__, type(slopes[0]).__name__


@program
def subclass_with_torch_dispatch():
    x = Wrapper(torch.randn(4)).requires_grad_()
    (x.sin() * torch.ones(4)).sum().backward()
    return x.grad.inner


@program
def masked_tensor():
    x = torch.masked.masked_tensor(torch.randn(4), torch.tensor([True, False, True, True]), requires_grad=True)
    x.exp().sum().backward()
    return x.grad.to_tensor(0)


@program
def argument_named_module():
    class Echo(nn.Module):
        def forward(self, module):
            return module

    return Echo()(module=torch.ones(2))


@program
def lazy_modules():
    return trained(nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()), torch.randn(3, 4))


# Modes, threads and storage


@program
def inference_mode():
    model, x = nn.Sequential(network(), nn.BatchNorm1d(2), nn.Dropout()), torch.randn(3, 4)
    with torch.inference_mode():
        y = model(x).half().mul_(2).reshape(-1)
        same = x.contiguous() is x, x.to(torch.float32) is x, y.is_inference(), x.view(-1).is_inference()
    return y + 1, same


@program
def autocast():
    with torch.autocast("cpu", torch.bfloat16):
        return trained(network(), torch.randn(3, 4))


@program
def modes_of_its_own():
    seen = []

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "aten":
                seen.append(str(operator))
            return operator(*args, **(kwargs or {}))

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **(kwargs or {}))

    model, x = network(), torch.randn(3, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for mode in (Operators(), Functions()):
        with mode:
            model(x).sum().backward()
            optimizer.step()
    return seen


@program
def threads():
    def step(seed):
        x = torch.randn(4, generator=torch.Generator().manual_seed(seed), requires_grad=True)
        optimizer = torch.optim.SGD([x], lr=0.1)
        height(x).backward()
        optimizer.step(lambda: height(x).backward())
        return x

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(step, range(4)))
    x = point()
    elsewhere = threading.Thread(target=height(x).backward)
    elsewhere.start()
    elsewhere.join()
    return results, x.grad, step(9)


@program
def copies_and_files():
    model, file = network(), io.BytesIO()
    trained(model, torch.randn(3, 4))
    torch.save(model.state_dict(), file)
    file.seek(0)
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    storage = pickle.loads(pickle.dumps(model[0].bias.detach())).untyped_storage()
    return torch.load(file), [one.state_dict() for one in copies], copy.deepcopy(storage).tolist()


@program
def storage_changed_in_place():
    x, y, out = torch.randn(4), torch.randn(6), torch.empty(0)
    torch.add(x, 1, out=out)
    torch.utils.swap_tensors(x, y)
    freed = x * 2
    freed.untyped_storage().resize_(0)
    return x.resize_(2, 2).t_(), y.set_(out), torch.from_numpy(out.numpy()).add_(1), torch.ones(2).share_memory_()


@program
def swapped_parameters():
    model = network()
    model(torch.randn(3, 4)).sum().backward()
    torch.utils.swap_tensors(model[0].weight, nn.Parameter(torch.ones(4, 4)))
    return trained(model, torch.randn(3, 4))


@program
def profiler():
    with torch.profiler.profile() as profile, torch.profiler.record_function("step"):
        result = trained(network(), torch.randn(3, 4))
    return result, "step" in {event.name for event in profile.events()}


@program
def custom_operator():
    with torch.library._scoped_library("numlint_tests", "FRAGMENT") as library:
        library.define("scale_(Tensor(a!) x, Tensor?[] others, float by) -> ()")
        library.impl("scale_", lambda x, others, by: (x.mul_(by), None)[1], "CPU")
        x = torch.randn(4)
        torch.ops.numlint_tests.scale_(x, [None, x], 2.0)
    return x
