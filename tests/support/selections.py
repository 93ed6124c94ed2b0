"""Named parts of the suite. Each list gives its tests the marker of its name.

An entry is `FILE`, `FILE::TEST` or `FILE::TEST[CASE]`, without the boundary in the case.
"""

# What CI runs on gVisor and microVMs: each feature once, in five minutes on two cores.
SUBSET = [
    # Commands, files, terminals, sudo
    "functional/test_exec.py::test_streams_and_exit_code_are_kept_apart",
    "functional/test_transfers.py::test_a_file_makes_a_round_trip",
    "functional/test_terminal.py::test_resize",
    "functional/test_guest_environment.py::test_sudo_needs_no_password_and_prints_no_warning",
    # Pause, stop, pause to disk
    "functional/test_lifecycle.py::test_a_paused_sandbox_uses_no_cpu_and_carries_on_when_woken",
    "functional/test_lifecycle.py::test_a_stop_keeps_files_and_ends_processes[False]",
    "state/test_memory.py::test_a_snapshot_interrupts_no_call_and_a_saved_sandbox_forks_without_waking",
    # Snapshots, forks, volumes
    "state/test_snapshots.py::test_a_disk_snapshot_keeps_the_files_and_leaves_its_source_as_it_was[running]",
    "state/test_memory.py::test_a_counter_forks_into_copies_that_continue_and_diverge",
    "state/test_volumes.py::test_a_volume_outlives_sandboxes_and_has_one_writer",
    "state/test_guest_kernel_disks.py::test_a_microvm_marks_a_volume_by_writing_and_not_by_reading",
    "state/test_guest_kernel_disks.py::test_a_disk_snapshot_goes_to_a_container_unless_a_guest_kernel_wrote_it",
    # Network rules, secrets, previews
    "network/test_rules.py::test_the_default_is_open_and_off_closes_everything",
    "network/test_secrets.py::test_it_is_swapped_on_https_to_its_hosts_only",
    "previews/test_proxy.py::test_the_guest_gets_the_request_without_credentials_or_hop_headers",
    # The agents' tools, and the console
    "interpreter/test_state.py::test_every_language_is_saved_while_idle_and_with_cells_running_and_queued",
    "console/test_api_sandboxes.py::test_looking_is_no_activity_and_wakes_nothing",
    # Metering, the watchdog, recovery
    "limits/test_metering.py::test_the_charge_is_within_two_percent_of_the_kernels_count[busy]",
    "limits/test_outages.py::test_a_new_host_process_takes_over_the_window",
    "recovery/test_crashes.py::test_sandboxes_in_every_state_are_adopted[server+host]",
]

# Quick container tests of all that rests on the host's kernel and cgroups, for trying another kind of host.
CORE = [
    "functional/test_exec.py::test_streams_and_exit_code_are_kept_apart",
    "functional/test_exec.py::test_user",
    "functional/test_exec.py::test_orphans_are_reaped",
    "functional/test_files.py::test_a_write_replaces_a_file_in_one_step",
    "functional/test_terminal.py::test_resize",
    "functional/test_processes.py::test_a_process_can_time_out",
    "functional/test_guest_environment.py::test_sudo_needs_no_password_and_prints_no_warning",
    "functional/test_guest_environment.py::test_the_usual_devices_and_scratch_space",
    "functional/test_lifecycle.py::test_a_paused_sandbox_uses_no_cpu_and_carries_on_when_woken",
    "functional/test_lifecycle.py::test_a_stop_keeps_files_and_ends_processes",
    "functional/test_server.py::test_two_servers_share_a_machine",
    "security/test_isolation.py::test_root_inside_is_nobody_outside",
    "security/test_isolation.py::test_a_sandbox_has_its_own_namespaces[cgroup]",
    "security/test_isolation.py::test_no_new_namespace_mount_or_device",
    "security/test_isolation.py::test_the_kernels_settings_cannot_be_opened_for_writing",
    "security/test_isolation.py::test_changes_to_the_image_stay_in_one_sandbox",
    "security/test_limits.py::test_a_fork_bomb",
    "security/test_limits.py::test_a_memory_hog[user]",
    "security/test_limits.py::test_memory_held_by_files_counts_and_can_be_freed",
    "security/test_limits.py::test_cpu_is_capped",
    "limits/test_metering.py::test_the_charge_is_current_between_settlements",
    "limits/test_outages.py::test_a_new_host_process_takes_over_the_window",
    "network/test_rules.py::test_the_default_is_open_and_off_closes_everything",
    "previews/test_proxy.py::test_the_guest_gets_the_request_without_credentials_or_hop_headers",
    "state/test_snapshots.py::test_a_disk_snapshot_keeps_the_files_and_leaves_its_source_as_it_was[running]",
    "state/test_volumes.py::test_a_volume_outlives_sandboxes_and_has_one_writer",
    "recovery/test_crashes.py::test_sandboxes_in_every_state_are_adopted[server+host]",
    "recovery/test_shutdown.py::test_purge_leaves_nothing[server+host]",
]

# Tests of the server alone, which no boundary could change. They run on the first boundary that is asked for.
ONCE = [
    "compat/test_table.py",
    "console/test_api_history.py",
    "console/test_api_money.py",
    "console/test_api_sign_in.py",
    "console/test_browser_desktop.py",
    "console/test_browser_history.py",
    "console/test_browser_pages.py",
    "console/test_browser_safety.py",
    "console/test_browser_sandbox.py",
    "console/test_browser_walkthrough.py",
    "deploy/test_entrypoint.py",
    "functional/test_errors.py",
    "functional/test_package.py",
    "functional/test_records.py",
    "functional/test_server.py::test_tls",
    "functional/test_server.py::test_a_bad_certificate_stops_the_start_and_is_named",
    "functional/test_server.py::test_the_openapi_document_is_valid_and_has_the_core_routes",
    "functional/test_server.py::test_json_logs_tie_a_request_to_its_id",
    "functional/test_server.py::test_a_data_directory_takes_one_server",
    "functional/test_operation.py::test_flags_win_over_variables_and_variables_over_the_file",
    "functional/test_operation.py::test_an_unknown_setting_stops_the_start_and_is_named",
    "functional/test_operation.py::test_a_read_only_key_sees_its_account_and_changes_nothing",
    "functional/test_cli.py::test_a_table_keeps_labels_harmless_and_json_keeps_them_exact",
    "functional/test_cli.py::test_the_server_and_key_come_from_the_environment",
    "functional/test_cli.py::test_tls_trusts_only_the_given_certificate_under_its_name",
    "limits/test_guide.py",
    "limits/test_reports.py",
    "mcp_server/test_cli_artifacts.py",
    "mcp_server/test_endpoint.py",
    "mcp_server/test_lifetime.py::test_a_client_has_its_own_sandboxes_which_go_when_it_leaves",
    "mcp_server/test_lifetime.py::test_without_sessions_the_key_and_the_url_choose_the_sandbox",
    "mcp_server/test_lifetime.py::test_the_end_of_input_deletes_the_sandbox_and_only_protocol_was_printed",
    "mcp_server/test_lifetime.py::test_a_signal_deletes_a_sandbox_that_is_in_use",
    "mcp_server/test_lifetime.py::test_those_of_http_clients_that_vanish_do_too",
    "mcp_server/test_lifetime.py::test_the_operators_flags_shape_the_sandbox",
    "mcp_server/test_lifetime.py::test_a_bad_set_up_is_named",
    "mcp_server/test_task.py::test_a_label_puts_the_sandbox_under_a_budget",
    "mcp_server/test_tools.py::test_the_tools_are_described_honestly_and_take_no_size",
    "mcp_server/test_tools.py::test_bad_arguments_are_tool_errors_that_name_the_argument",
    "mcp_server/test_tools.py::test_a_slow_call_reports_progress",
    "mcp_server/test_tools.py::test_a_policy_binds_the_tools",
    "mcp_server/test_tools.py::test_a_policy_on_labels_and_storage_gets_a_remedy_that_fits",
    "notify/test_email.py",
    "notify/test_visibility.py",
    "notify/test_webhooks.py",
    "previews/test_browser.py",
    "sdk/test_sdk.py::test_suite[client]",
    "sdk/test_sdk.py::test_the_package_brings_nothing_else",
    "sdk/test_sdk.py::test_the_package_has_the_servers_version",
    "sdk/test_sdk.py::test_the_generated_types_are_current",
    "security/test_keys.py",
    # Another case makes the same calls on every boundary, over another transport or from the other language.
    *(
        f"mcp_server/{test}[{way}]"
        for test in [
            "test_lifetime.py::test_cancelling_stops_a_command_and_interrupts_a_cell",
            "test_task.py::test_a_task_runs_until_the_limit_stops_it_and_goes_on_once_a_person_raises_that",
        ]
        for way in ["stdio-handshake", "http", "http-session"]
    ),
    "sdk/test_sdk.py::test_the_agent_loop_answers_or_gives_up[typescript]",
    "sdk/test_sdk.py::test_the_budget_ends_a_runaway_task[typescript]",
    "sdk/test_sdk.py::test_the_home_outlives_its_sandboxes[typescript]",
    "sdk/test_sdk.py::test_forks_find_the_fix[typescript]",
]

# What `--cluster` leaves out.
ONE_MACHINE = [
    # They read the shared server's own files.
    "previews/test_access.py::test_a_retry_rotates_once_and_no_token_is_stored_or_logged",
    "state/test_guest_kernel_disks.py::test_a_disk_that_only_the_host_wrote_goes_to_any_boundary",
    "state/test_guest_kernel_disks.py::test_the_host_refuses_a_marked_file_whatever_the_database_says",
    # A host knows only the receipts of calls into its own sandboxes.
    "functional/test_idempotency.py::test_a_key_cannot_be_used_for_another_request",
]

BY_MARKER = {"subset": SUBSET, "core": CORE, "once": ONCE, "one_machine": ONE_MACHINE}
