from rmm.mr import DeviceMemoryResource

RESOURCE_SIZE: int
"""The size that attach() takes a DeviceMemoryResource to have."""

def attach(resource: DeviceMemoryResource, /) -> None:
    """Points a new resource at the pool."""

def use_exceptions(bad_alloc: tuple[int, ...], out_of_memory: tuple[int, ...], /) -> None:
    """Each is three addresses: the type_info, the constructor from a C string, the destructor."""
