import pytest
import torch
from sklearn.metrics import roc_auc_score

import werm
from werm.risk.correction import compute_corrected_objective
from werm.risk.losses import TRAINABLE_LOSSES, Margin
from werm.risk.rewrite import compute_partial_risks
from werm.training import snapshot


def compute_reference_nnpu(positive, unlabelled, prior, beta, discount):
    """Return the risk, the objective and r of algorithm 1 in Kiryo et al. 2017."""

    def compute_loss(margin):
        return 1 / (1 + torch.exp(margin))

    positive_risk = prior * compute_loss(positive).mean()
    r = compute_loss(-unlabelled).mean() - prior * compute_loss(-positive).mean()
    objective = positive_risk + r if r >= -beta else -discount * r
    return positive_risk + max(0, r), objective, r


def make_scores(positive_mean, unlabelled_mean):
    generator = torch.Generator().manual_seed(0)
    return [
        (mean + torch.randn(rows, generator=generator, dtype=torch.float64)).requires_grad_()
        for mean, rows in ((positive_mean, 7), (unlabelled_mean, 30))
    ]


@pytest.mark.parametrize(
    ("means", "beta", "region"),
    [
        ((1, 0), 0.0, "above zero"),
        ((3, -3), 0.0, "below"),
        ((3, -3), 0.1, "below"),
        ((3, -1), 0.2, "between"),
    ],
)
@pytest.mark.parametrize("discount", [1.0, 0.3])
def test_value_and_gradient_match_paper(means, beta, region, discount):
    inputs = make_scores(*means)
    risk, objective, r = compute_reference_nnpu(*inputs, 0.4, beta, discount)
    assert region == ("above zero" if r > 0 else "between" if r >= -beta else "below")
    value = werm.PULoss(0.4, "sigmoid", beta=beta, discount=discount)(*inputs)
    torch.testing.assert_close(value, risk)
    expected = torch.autograd.grad(objective, inputs)
    torch.testing.assert_close(torch.autograd.grad(value, inputs), expected)


@pytest.mark.parametrize(("bias", "is_below"), [(0.0, False), (8.0, True)])
@pytest.mark.slow
def test_training_step_matches_paper(build_stack, load_member_state, bias, is_below):
    module = build_stack(
        "PU estimator=nnpu estimator.prior=0.9 estimator.beta=0.01 estimator.discount=0.5 "
        "fit.optimizer=sgd fit.lr=1 fit.weight_decay=0 fit.precision=32 fit.device=cpu"
    )
    [batch], layer = module.batches.get_batches(range(1)), module.members[0].model[1]
    x, is_positive = module.inputs.take(batch.rows)[0].flatten(1), batch.factors[0, :, 1] > 0
    with torch.no_grad():
        layer.weight += bias * (x[is_positive].mean(0) - x.mean(0))
        layer.bias -= layer(x).mean()
    g = layer(x)[:, 0]
    _, objective, r = compute_reference_nnpu(g[is_positive], g[~is_positive], 0.9, 0.01, 0.5)
    assert (r < -0.01) == is_below
    expected = layer.weight.detach() - torch.autograd.grad(objective, layer.weight)[0]
    load_member_state(module, module.members[0].model.state_dict())
    module.run_optimizer_step(batch)
    torch.testing.assert_close(snapshot.get_member_weights(module, 0)["1.weight"], expected)


def test_unbiased_risk_can_be_negative():
    inputs = make_scores(5, -5)
    assert werm.PULoss(0.4, nonnegative=False)(*inputs) < -0.3
    assert werm.PULoss(0.4)(*inputs) >= 0


def test_correction_applies_only_to_partial_risks_below_tolerance():
    partial = torch.tensor([[0.5, -0.2, -0.3], [0.5, -0.05, 0.1]])
    assert compute_corrected_objective(partial, 0.1, 0.5).tolist() == pytest.approx([0.25, 0.55])


def test_columns_and_half_precision_are_accepted():
    positive, unlabelled = (tensor.bfloat16() for tensor in make_scores(1, 0))
    value = werm.PULoss(0.4)(positive[:, None], unlabelled[:, None])
    assert value == werm.PULoss(0.4)(positive.float(), unlabelled.float())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: werm.PULoss(0), "proportion of positives"),
        (lambda: werm.PULoss(1), "proportion of positives"),
        (lambda: werm.PULoss(30), "write 0.3"),
        (lambda: werm.PULoss(float("nan")), "proportion of positives"),
        (lambda: werm.PULoss(0.5, "sigmod"), "Did you mean sigmoid"),
        (lambda: werm.PULoss(0.5, beta=-1), "at least 0"),
        (lambda: werm.PULoss(0.5, nonnegative=False, beta=1), "only when nonnegative"),
        (lambda: werm.PULoss(0.5)(torch.ones(0), torch.ones(3)), "no positive rows"),
        (lambda: werm.PULoss(0.5)(torch.ones(3), torch.ones(0)), "no unlabelled rows"),
        (lambda: werm.PULoss(0.5)(torch.ones(3, 2), torch.ones(3, 2)), "one score for each row"),
    ],
)
def test_invalid_input_error_names_cause(call, message):
    with pytest.raises(werm.WermError, match=message):
        call()


@pytest.mark.parametrize("prior", [0.01, 0.03, 0.5, 0.9])
@pytest.mark.slow
def test_default_loss_ranks_at_any_prior(prior):
    torch.manual_seed(0)
    y = torch.rand(10_000) < prior
    x = torch.randn(10_000, 5) + 2.5 * y[:, None] * torch.eye(5)[0]
    model = torch.nn.Sequential(torch.nn.Linear(5, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    optimizer, criterion = torch.optim.Adam(model.parameters(), 3e-3), werm.PULoss(prior)
    positives = x[y][:80]
    for _ in range(300):
        outputs = model(torch.cat([positives, x[torch.randint(len(x), (256,))]]))
        optimizer.zero_grad()
        criterion(outputs[: len(positives)], outputs[len(positives) :]).backward()
        optimizer.step()
    assert roc_auc_score(y, model(x).detach()) > 0.85  # The optimum is 0.96.


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.float32])
@pytest.mark.parametrize(
    "criterion",
    [werm.PULoss(0.4), werm.PUAUCLoss(0.4), werm.RewrittenLoss(werm.mixing.pn(0.4), "sigmoid")],
)
def test_labels_are_rejected_as_scores(criterion, dtype):
    with pytest.raises(werm.WermError, match="takes no labels"):
        criterion(torch.randn(4, requires_grad=True), torch.tensor([1, 0, 0, 1], dtype=dtype))


@pytest.mark.parametrize(
    ("weights", "message"), [([1, -1], "negative"), ([1, torch.nan], "finite"), ([1], "sizes")]
)
def test_invalid_weights_are_rejected(weights, message):
    criterion = werm.RewrittenLoss(werm.mixing.pn(0.3), "sigmoid")
    with pytest.raises(werm.WermError, match=message):
        criterion(torch.ones(2), torch.ones(2), weights=[torch.ones(2), torch.tensor(weights)])


def test_weights_apply_to_each_group():
    positive, unlabelled = make_scores(1, 0)
    weights = [torch.linspace(0, 2, len(group)) for group in (positive, unlabelled)]
    loss = werm.RewrittenLoss(werm.mixing.pn(0.3), "sigmoid")
    expected = 0.3 * (weights[0] * torch.sigmoid(-positive)).mean()
    expected += 0.7 * (weights[1] * torch.sigmoid(unlabelled)).mean()
    torch.testing.assert_close(loss(positive, unlabelled, weights=weights), expected)


@pytest.mark.parametrize("name", TRAINABLE_LOSSES)
@pytest.mark.parametrize("column", [0, 1])
def test_margin_losses_match_formulas_for_either_shape(name, column):
    groups, loss = make_scores(1, 0), TRAINABLE_LOSSES[name]
    inputs = [tensor[:, None] if group == column else tensor for group, tensor in enumerate(groups)]
    mixing = werm.mixing.uu(0.4, 0.8, 0.3)
    positive, unlabelled = groups
    positive_pairs = loss(positive[:, None] - positive)[~torch.eye(7, dtype=torch.bool)].mean()
    expected = [
        sum(
            a * loss(-g).mean() + b * loss(g).mean()
            for (a, b), g in zip(mixing, groups, strict=True)
        ),
        (loss(positive[:, None] - unlabelled).mean() - 0.4 * positive_pairs) / 0.6,
    ]
    modules = [werm.RewrittenLoss(mixing, name, nonnegative=False), werm.PUAUCLoss(0.4, name)]
    for module, reference in zip(modules, expected, strict=True):
        value = module(*inputs)
        torch.testing.assert_close(value, reference)
        torch.testing.assert_close(
            *(torch.autograd.grad(output, groups) for output in (value, reference))
        )


@pytest.mark.parametrize("name", TRAINABLE_LOSSES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_margin_fast_path_equals_partial_risk_sum(name, is_weighted):
    groups, mixing = make_scores(1, 0), werm.mixing.pu(0.4)
    weights = torch.linspace(0, 2, 37, dtype=torch.float64) if is_weighted else None
    rewrite = werm.Rewrite.of_groups([range(7), range(7, 37)], mixing, weights=weights)
    terms = map(torch.tensor, rewrite.compute_row_terms())
    risks = compute_partial_risks(
        Margin(TRAINABLE_LOSSES[name]), torch.cat(groups)[:, None], *terms
    )
    criterion = werm.RewrittenLoss(mixing, name, nonnegative=False)
    value = criterion(*groups, weights=weights.split([7, 30]) if is_weighted else None)
    torch.testing.assert_close(value, risks.sum())


def test_all_complementary_labels_give_cross_entropy():
    logits, labels = torch.linspace(-3, 4, 18).sin().view(6, 3), torch.tensor([0, 0, 0, 1, 2, 2])
    groups = [logits[labels != label] for label in range(3)]
    loss = werm.RewrittenLoss(werm.mixing.complementary([len(group) for group in groups]))
    torch.testing.assert_close(loss(*groups), torch.nn.functional.cross_entropy(logits, labels))


@pytest.mark.parametrize("classes", [3, 20])
def test_weighted_cross_entropy_with_unequal_groups(classes):
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(2, classes, generator=generator, dtype=torch.float64)
    groups = [torch.randn(rows, classes, generator=generator).requires_grad_() for rows in (4, 9)]
    weights = [torch.rand(len(group), generator=generator) for group in groups]
    expected = sum(
        row.float() @ (-group.log_softmax(1) * weight[:, None]).mean(0)
        for row, group, weight in zip(mixing, groups, weights, strict=True)
    )
    value = werm.RewrittenLoss(mixing.numpy(), nonnegative=False)(*groups, weights=weights)
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(output, groups) for output in (value, expected))
    )


def test_auc_loss_matches_pairwise_formula():
    positive, unlabelled = make_scores(1, 0)
    mixed_pairs = torch.sigmoid(unlabelled - positive[:, None]).mean()
    # Under a symmetric loss, pairs of positives average ½.
    expected = (mixed_pairs - 0.4 / 2) / 0.6
    torch.testing.assert_close(werm.PUAUCLoss(0.4)(positive, unlabelled), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("name", [*TRAINABLE_LOSSES, "cross_entropy"])
@pytest.mark.parametrize("loss_class", [werm.PULoss, werm.PUAUCLoss])
def test_gpu_matches_cpu_value_and_gradient(loss_class, name):
    loss, results = loss_class(0.4, name), []
    for device in ("cpu", "cuda"):
        scores = torch.linspace(-2.1, 3, 20 * loss.outputs).view(20, -1).to(device).requires_grad_()
        risk = loss(scores[:6], scores[6:])
        results.append((risk, torch.autograd.grad(risk, scores)))
    torch.testing.assert_close(*results, check_device=False)


@pytest.mark.slow
def test_every_public_name_loads():
    assert all(getattr(werm, name) is not None for name in werm.__all__)
