# shellcheck shell=bash disable=SC2034,SC2154 # it lies between setup.sh and scripts/gpu
# The steps of scripts/gpu. Each is a function, which runs in the root of the checkout.

steps=(
    test-pool test-preload test-neighbours test-peers soak
    test-python test-dask test-torch test-frameworks
    churn scale replay footprint growth overflow handover allocators stacks decoding transformer
    dask-workers dask-preload dask-spilling programs training preload malloc-async peers
)

# Those of --quick, with the most telling first.
quick_steps=(test-quick test-quick-preload churn-small tasks test-quick-filling)

logs=$root/build/gpu
streampool=$prefix/bin/streampool

# c_tests PATTERN: those runs of `make check-gpu` whose labels match.
c_tests() {
    local programs
    cd build/release || return
    [[ -s tests/gpu/list ]] || die "the tests are not built; run scripts/gpu --prepare"
    mapfile -t programs <tests/gpu/list
    srcdir=../.. VERBOSE=1 TEST_FILTER=$1 ../../tests/run gpu "${programs[@]}"
}

python_tests() { python3 -m pytest -q -rs -p no:cacheprovider "$@"; }

step_test_pool() { c_tests '^tests/(driver|cli|pool|gpu)/'; }
step_test_preload() { c_tests '^tests/(preload|conformance)/'; }
step_test_neighbours() { c_tests '^tests/neighbours/'; }
step_test_peers() { c_tests '^tests/peer/'; }

step_soak() {
    cd build/release || return
    tests/peer/soak 180
}

step_test_python() {
    python_tests tests/python --ignore=tests/python/gpu/test_{dask,dask_spilling,torch}.py
}

step_test_dask() { python_tests tests/python/gpu/test_dask{,_spilling}.py; }
step_test_torch() { python_tests -s tests/python/gpu/test_torch.py; }

step_test_frameworks() {
    PATH=$prefix/bin:$deps/ucx/libucx/bin:$PATH python_tests tests/frameworks
}

step_churn() {
    build/compare-churn
    "$streampool" run --malloc-async driver -- build/compare-churn small
}

step_scale() {
    build/release/bench/scale
    "$streampool" bench --threads 256 --live 100
}

step_replay() {
    build/compare-replay bench/traces/*.csv
    "$streampool" bench --threads 1,16 --live 100 --trace "$logs/bench.csv"
    rm "$logs"/bench.csv*
}

step_footprint() {
    local name unseen=()
    python3 bench/footprint.py --streampool "$streampool" bench/traces/*.csv
    for name in vit_train segment cupy_kmeans; do
        unseen+=("$logs/$name.csv")
        rm -f "$logs/$name".csv*
        "$streampool" run --no-framework-caches --trace "$logs/$name.csv" -- \
            python3 bench/unseen.py $name
    done
    python3 bench/footprint.py --streampool "$streampool" "${unseen[@]}"
}

step_handover() {
    LD_LIBRARY_PATH=build/release/.libs:${LD_LIBRARY_PATH-} build/release/bench/handover
    python3 bench/handover.py
}

step_growth() { build/compare-growth; }
step_overflow() { python3 bench/overflow.py; }
step_allocators() { python3 bench/allocators.py; }
step_stacks() { python3 bench/stacks.py && python3 bench/stacks.py --rows 1000000 10000000; }
step_decoding() { python3 bench/decoding.py; }
step_transformer() { python3 bench/transformer.py; }
step_dask_workers() { python3 bench/dask_workers.py --runs 9; }
step_dask_spilling() { python3 bench/dask_spilling.py && python3 bench/dask_fitting.py; }
step_dask_preload() { python3 bench/dask_cluster.py --streampool "$streampool" --runs 9; }
step_programs() { python3 bench/programs.py --streampool "$streampool"; }
step_training() { python3 bench/training.py --streampool "$streampool"; }
step_preload() { bench/preload "$streampool" build/release/bench; }

step_malloc_async() {
    bench/malloc_async "$streampool" build/release/bench
    python3 bench/jax_training.py --streampool "$streampool"
}

step_peers() {
    python3 bench/peers.py --streampool "$streampool"
    "$streampool" bench peer
    "$streampool" bench peer --memory host --largest 4M
}

# ---- The steps of --quick ----

# None of these tests fills the device or measures its free memory, so they run side by side.
step_test_quick() {
    local parts=() part status=0
    TEST_JOBS=3 c_tests '^tests/pool/(api|order|capture|graph|callback|green|host|quiet)$' &
    parts+=($!)
    TEST_JOBS=2 c_tests '^tests/peer/(order|soak)$' &
    parts+=($!)
    python_tests tests/python/test_{allocators,captures}.py &
    parts+=($!)
    python_tests tests/python/gpu/test_frameworks.py -k 'not four_fifths' &
    parts+=($!)
    for part in "${parts[@]}"; do
        wait "$part" || status=1
    done
    return $status
}

step_test_quick_preload() { c_tests '^tests/(preload/(modes|giving|async)$|conformance/(memory|capture|async) )'; }

# These tests fill the device, so nothing can run beside them.
step_test_quick_filling() {
    (c_tests '^tests/(gpu/programs|pool/pages)$') &&
        python_tests tests/python/gpu/test_frameworks.py -k four_fifths
}

step_churn_small() { build/compare-churn small; }

# One process for each way, where the step `preload` takes the median of five.
step_tasks() {
    local tasks=build/release/bench/tasks mode
    printf 'Microseconds for a task of tasks.cu\nasync: '
    "$tasks" async
    for mode in sync deferred stream; do
        printf '%s: ' "$mode"
        "$streampool" run --free "$mode" -- "$tasks"
    done
}
