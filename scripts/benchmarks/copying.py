"""`corral copy`: compared with `cp`, and over rate-limited links."""

import numpy as np

from .harness import Harness, print_header, print_row, read_peak_megabytes
from .namespaces import LINK_BYTES_PER_SECOND, SiteNetwork


def measure_local_copies(harness: Harness) -> None:
    print_header("Copy", "corral", "`cp` and `sync`", "Ratio of times", "corral's memory")
    for channel_count, sample_count in ((60, 8_735_000), (1000, 1_290_000)):
        path = harness.prepare_recording(channel_count, sample_count, "mea")
        striped_path = f"striped-{channel_count}"
        harness.run_command(f"corral copy {path} {striped_path} --stripes 4 --unit 2")
        for title, arguments in (
            ("plain", f"{path} out/copy"),
            ("4 stripes to 3", f"{striped_path} out/copy --stripes 3 --unit 5"),
            ("transposed", f"{path} out/copy --transpose"),
        ):
            command = f"corral copy {arguments}"
            peer_seconds, corral_seconds = harness.time_medians(
                f"sh -c 'cp $0 out.npy && sync' {path}", command
            )
            harness.clean_up()
            [megabytes] = harness.measure_peak_megabytes(harness.spawn(command))
            print_row(
                f"{channel_count * sample_count * 2 / 1e9:.1f} GB, {title}",
                f"{corral_seconds:.2f} s",
                f"{peer_seconds:.2f} s",
                f"{corral_seconds / peer_seconds:.2f}",
                f"{megabytes:.0f} MB",
            )


def measure_copies_between_sites(harness: Harness) -> None:
    print_header("Copy", "`mea`, relative to the link rate", "Random bytes")
    recording_path = harness.prepare_recording_file(60, 2_560_000, "mea")
    # The stores have a separate harness, because `harness` kills its processes before each timing.
    store_harness = Harness(harness.data_directory, harness.scratch_directory, 1)
    with SiteNetwork("home", "a", "b") as network, store_harness:
        network.add_link("home", "a")
        network.add_link("home", "b")
        network.add_link("a", "b")
        stores = []
        for site in ("a", "b"):
            flags = f"--site {site} --listen {network.addresses[site]} --writable"
            stores.append(store_harness.spawn(f"{network.get_command_prefix(site)} corral store . {flags}"))
            harness.wait_for_file(f"{site}.store.json")
        harness.get_path("mea").hardlink_to(recording_path)
        harness.get_path("random").write_bytes(np.random.default_rng(0).bytes(150_000_000))

        store_flags = "--store a.store.json --store b.store.json"
        for title, source_prefix, destination_prefix in (
            ("To a store", "", "a:"),
            ("From a store", "a:", ""),
            ("Between two stores", "a:", "b:"),
        ):
            cells = []
            for file_name in ("mea", "random"):
                command = f"corral copy {source_prefix}{file_name} {destination_prefix}out/copy {store_flags}"
                [seconds] = harness.time_medians(f"{network.get_command_prefix('home')} {command}")
                bytes_per_second = harness.get_path(file_name).stat().st_size / seconds
                cells.append(f"{bytes_per_second / LINK_BYTES_PER_SECOND:.2f}x")
            print_row(title, *cells)
        print_row("A store's memory", f"{max(map(read_peak_megabytes, stores)):.0f} MB", "")
