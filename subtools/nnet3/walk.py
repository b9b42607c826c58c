"""Following a network from its output back towards its input, to see whether it has the layers that we expect."""

from subtools.errors import UserError
from subtools.nnet3.descriptors import Descriptor, show
from subtools.nnet3.nnet import IDENTITY, SUPPORTED, Component, Nnet

MOST_PASSED = 50  # In a row.


class Walk:
    """`at` is the input of the component that was taken last. Nodes that change nothing are passed over."""

    def __init__(self, nnet: Nnet) -> None:
        self.nnet, self._taken, self._last = nnet, set[str](), "the output"
        self.at = self.resolved("output")

    def resolved(self, descriptor: Descriptor) -> Descriptor:
        for _ in range(MOST_PASSED):
            if not isinstance(descriptor, str) or descriptor in self.nnet.inputs:
                return descriptor
            if not (node := self.nnet.nodes.get(descriptor)):
                raise UserError(f"the network has no node {descriptor}")
            if node.component and node.component.kind not in IDENTITY:
                return descriptor
            descriptor = node.input
        raise UserError(f"the node {show(descriptor)} is its own input; {SUPPORTED}")

    def peek(self) -> Component | None:
        node = self.nnet.nodes.get(self.at) if isinstance(self.at, str) else None
        return node.component if node else None

    def next_is(self, *kinds: str) -> bool:
        return (component := self.peek()) is not None and component.kind in kinds

    def take(self, *kinds: str) -> Component:
        if not (component := self.peek()) or component.kind not in kinds:
            found = f"component {component.name} ({component.kind}Component)" if component else show(self.at)
            raise UserError(f"{found} feeds {self._last}, where a {kinds[0]}Component belongs; {SUPPORTED}")
        if component.name in self._taken:
            raise component.fault(f"it feeds itself; {SUPPORTED}")
        self._taken.add(component.name)
        self.at, self._last = self.resolved(self.nnet.nodes[str(self.at)].input), component.name
        return component
