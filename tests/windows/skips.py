"""Which tests cannot run under Wine, and why. `tests/conftest.py` loads it there."""

import re
from collections import Counter

import pytest

# Patterns for a part of a test's id, by reason.
REASONS = {
    "needs nvcc with a real host compiler": r"""
        \[(.*-)?nvcc(-.*)?\] test_prelude\.py builder/test_scheduler\.py doctor
        the_layer_and_the_renderer_generate the_matrix_multiplies_generate
        a_file_that_no_target_builds an_ordinary_error_does_not_try
        the_lowest_target_that_works a_static_variable_is_set_in_every
        a_file_with_no_contract_imports_nothing a_specialisation_takes_no_contract
        a_failed_signature_compile_falls_back enums_and_complex_numbers
        wrong_per_file_settings_fail the_names_case a_header_is_a_source
        torchs_numbers_are_their_dtypes targets_that_cannot_be_had
        a_header_that_shadows_one_of_the_system every_failure_is_reported
        a_package_lists_its_modules stdlib\.py::test_(lookup|unknown_names|wrong_reg)
        nvrtc_reflects_what_nvcc_does random_signatures_pack
        the_extension_of_the_manual_becomes test_wrong_usage.*cannot.run.absent
        a_run_reads_each_header_of_the_toolkit
    """,
    "needs the fake driver that runs kernels, which uses libc": r"""
        runtime/frameworks/ tune/test_tune\.py
    """,
    "needs Git for Windows": r"""
        test_installing\.py a_conflict_loses_no_flag a_deletion_conflicts_only
        a_module_that_both_changed changes_to_different_files_merge
        the_hatch_hook_stops_too the_hook_mends_new_neighbours
        sides_that_differ_are_not the_lines_of_two_branches
    """,
    "needs a shell script, a Linux program or /dev/full": r"""
        test_toolchain\.py test_sanitize\.py test_oldest_driver\.py a_full_disk
        a_registered_cubin_launches a_missing_header_names_the_toolkit
    """,
    "needs a symbolic link, which Wine 8 cannot make": r"""
        hidden_files_and_link_loops a_link_in_the_place_of a_new_file_in_a_linked_folder
        two_standalone_packages_need_only
    """,
    "needs fork, a pseudo-terminal or POSIX's signals": r"""
        a_terminal_gets_a_bar an_interrupt_stops_the_compilers
        the_folders_of_killed_runs a_forked_process_has
    """,
    "is about what only POSIX allows or refuses": r"""
        a_path_that_the_shell_would_read an_include_path_that_nvcc_would_split
        an_unsafe_temporary_folder a_folder_that_was_made_anew test_accepted\[i128
        a_tilde_that_names_no_user two_files_with_one_module_name
        a_module_that_windows_cannot_hold the_letter_case_of_a_suffix
    """,
    "expects the words of a message on POSIX": r"""
        test_wheels\.py a_missing_header_names_its_package a_cubin_that_ptxas_could_not
        quiet_verbose_log
    """,
}


def pytest_collection_modifyitems(items):
    for reason, patterns in REASONS.items():
        pattern = re.compile("|".join(patterns.split()))
        for item in items:
            if pattern.search(item.nodeid) and not item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason))


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", ())
    reasons = Counter(each.longrepr[2].removeprefix("Skipped: ") for each in skipped)
    terminalreporter.section("skipped, by reason")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:5}  {reason}")
