"""The rows of the chunk kernel's tables.

A *pipe* is a stream, with the same number as its task in the ledger. It has a *sender* for each of its paths. Their
counts of slices and packets run on from one run to the next, so nothing is reset and late events do no harm. All that
outlives an operation, congestion control included, is in the sender's *connection* (see `signals.py`).

A link has a *queue* for each traffic class and virtual lane, in row `(class × LANES + lane) × links + link`.

The rows that every chunk touches begin with the fields that are used most, which then share a cache line.
"""

from fabricsim.network.runtime.tables import in_whole_lines, record_type

LANES = 2
# Trimmed headers have a class of their own, which goes first. A job of priority p has class FIRST_DATA_CLASS + p.
HEADER_CLASS, FIRST_DATA_CLASS = range(2)
# The hybrid engine's stretch goes in steps of 9%, up to about 1,000.
LEVELS_PER_OCTAVE, LEVELS = 8, 81
BACKLOG_INTERVALS = 256

# Events, with their subjects.
HEAD_ARRIVES, ACK_ARRIVES = range(2)  # chunk
PORT_FREE = 2  # link
SENDER_WAKES, WINDOW_FREED, NAK_ARRIVES, TIMER_RINGS, PATH_MENDED = range(3, 8)  # sender
PIPE_OPENS, SLICES_READY, SLICES_DELIVERED, SLOTS_FREED, SLACK_REVIEWED, REPLAY_ENDS = range(8, 14)  # pipe
PAUSE_ARRIVES, RESUME_ARRIVES, CREDIT_ARRIVES = range(14, 17)  # queue

# The settings and counters of the whole run.
RUN = record_type(
    now_s="f8",  # by the chunks' clock, as are all times whose names do not say otherwise (see `clock.py`)
    stretch="f8",
    stretched_at_s="f8",  # when the stretch last changed
    stretched_at_run_s="f8",
    flow_control="i4",
    recovery="i4",
    spreading="i4",
    top_class="i4",
    loses_on_cables="?",
    has_slow_links="?",
    has_datelines="?",
    marks_packets="?",
    records_telemetry="?",
    may_stretch="?",
    folds_latency="?",  # see `hybrid/folding.py`
    traces_chunks="?",
    random_state="u8",
    hash_salt="u8",
    free_chunk="i8",
    free_chunk_count="i8",
    sample_count="i8",
    hop_count="i8",
    leaf_count="i8",
    queue_interval_s="f8",  # of the run's time, as is the next
    backlog_interval_s="f8",
    queue_floor_bytes="f8",  # a port is sampled once its queue has passed this
    place_count="i8",
    longest_wait_s="f8",
    jitter_s="f8",
    stack_tail_s="f8",
    loss_rate="f8",
    timeout_s="f8",
    timeouts="i8",
    links_changed_s="f8",
    pause_alpha="f8",  # the share of a switch's free buffer that one queue may hold
    trimmed_bytes="f8",  # what is left of a packet
    max_mark_probability="f8",
    # The hybrid engine
    largest_stretch="f8",
    settled_since_s="f8",
    settling_s="f8",  # n such times since then allow a stretch of 1 + n²
    needed_stretch="f8",  # what would make the run as cheap as the next field, if its size is known
    cheap_chunks="f8",
    slack_windows="f8",
    busy_senders="i8",  # of the groups that have a level
    represented_chunks="f8",  # what those stood for
    launched_bytes="f8",
    represented_bytes="f8",
    hurried_runs="i8",
    may_recall="?",
    busy_long_groups="i8",
    calm_since_run_s="f8",  # when a port was last paused, or anything but a short send ended
    marked_run_s="f8",  # when a chunk was last marked
    # The congestion control
    on_ack="i8",  # the addresses of its compiled functions, or 0
    on_timer="i8",
    ack_every_bytes="f8",
    reaction_s="f8",  # how often it can cut its rate, if a timer decides that
    chunks_per_window="f8",
    faulty_connection="i8",  # where it raised an error or left nonsense, or NONE
    faulty_ack="i8",
)
_PORT = record_type(
    free_s="f8",
    s_per_byte="f8",
    latency_s="f8",
    queued_bytes="f8",
    carried_bytes="f8",
    busy_s="f8",
    dies_s="f8",  # the run's time at which its next outage begins, or its present one began
    waiting_queues="i4",  # a bit for each that has chunks
    is_awake="?",  # a PORT_FREE event is on its way
    leaves_switch="?",
    enters_switch="?",
    last_lane="i1",
    sample="i4",
    blocked_queues="i2",
    place="i1",  # which kinds of device it joins
    was_backed_up="?",  # at its last sample
    wait_s="f8",
    ecn_marks="f8",
    # Its own queues.
    kmin_bytes="f8",
    kmax_bytes="f8",
    limit_bytes="f8",
    extra_s_per_byte="f8",  # what faults add to s_per_byte
    # The buffer at its far end.
    reply_s="f8",  # until a pause or a credit from there takes effect
    pause_cost_bytes="f8",  # the backlog that adaptive routing takes a pause for
    resume_gap_bytes="f8",  # how far below the threshold a pause ends
    headroom_bytes="f8",
    pause_s="f8",
    drops="f8",
    packets_before_chosen="i8",  # counts down to the one packet that is to be dropped; negative if none
    src="i4",
    dst="i4",
    next_hop_row="i4",  # of the switch that it enters
    dimension="i2",
    in_fabric="?",
    is_dateline="?",
)
# The chunks waiting to cross a link, and the buffer that they will enter.
_QUEUE = record_type(
    queued_bytes="f8",
    held_bytes="f8",
    credit_bytes="f8",
    xoff_bytes="f8",  # infinite under a dynamic threshold
    first="i4",
    last="i4",
    before_last="i4",
    link="i4",
    bit="i4",  # in its port's waiting_queues
    pool="i4",
    filling_job="i4",  # whose chunk brought its last pause about
    pause_hops="i2",  # 1 if that pause began at the next switch, and more if that switch was passing one on
    is_blocked="?",
    pause_sent="?",
    blocked_since_s="f8",  # by the run's clock
    full_bytes="f8",  # during a pause, the held bytes at which the headroom is used up
    sent_bytes="f8",  # counted only for telemetry
)
# By device: the buffer that a switch's ports share under PFC.
POOL = record_type(free_bytes="f8")
_CHUNK = record_type(
    wire_bytes="f8",
    head_s="f8",  # when its first byte reaches the present port
    tail_s="f8",
    sender="i4",
    hop="i4",
    end_hop="i4",
    next="i4",
    came_from="i4",  # the queue whose buffer it occupies, or NONE
    packets="i4",
    marks="f4",
    weight="f4",  # how many chunks it stands for
    switches="i2",
    traffic_class="i1",
    lane="i1",
    entropy="i1",
    has_detoured="?",
    wants_ack="?",
    trimmed_midway="?",  # before its last hop
    counted_weight="f8",  # how many times its bytes count on a link
    payload_share="f8",
    longest_wait_s="f8",
    limiting_link="i4",  # where it waited that long
    job="i4",
    earlier_s="f4",  # by how much its waits are moved back in the backlog, if it stands for recalled sends
    data_bytes="f8",  # its wire bytes before any trimming
    launched_s="f8",
    sent_s="f8",  # when it left its first port
    leaf_column="i4",
    lost_packets="i4",
    first_packet="i8",
    serial="i8",  # within its sender
    round_trip_s="f4",
    attempt="i4",
    hole="i4",  # what it resends, or NONE
    first_lost="i4",
    hole_state="i1",  # when the record stands for a hole, not for a chunk
    last_is_lost="?",
)
_SENDER = record_type(
    pipe="i4",
    connection="i4",
    first_hop="i4",
    port_hop="i4",  # the first port that queues: the HCA's, or else the source's own
    due_holes="i4",
    traffic_class="i1",
    is_acknowledged="?",  # whether unmarked chunks are answered too, and count against the window
    is_waiting="?",
    is_cut_off="?",  # by a dead link; it waits for the links or the routes to change
    staged_bytes="f8",  # on their way from the GPU to the first port
    prefetch_bytes="f8",
    sent_packets="i8",
    last_packet="i8",  # the count of packets sent at which its run ends; stretching lowers it
    skipped_packets="i8",  # by how much stretching in earlier runs has left its counts behind its pipe's
    received_packets="i8",  # in order
    arrived_packets="i8",  # in any order
    next_launch_s="f8",  # as far as copying goes
    wake_s="f8",  # its earliest SENDER_WAKES event, or infinity
    packet_bytes="f8",  # the pipe's, times this path's weight
    lead_s="f8",  # from the GPU to the first port
    ack_latency_s="f8",
    first_hole="i4",
    end_hop="i4",
    sent_chunks="i8",
    furthest_packet="i8",  # the most that sent_packets has been; going back N lowers that count
    owed_packets="f8",  # of its run, after what its stretched chunks have stood for
    copy_s_per_byte="f8",
    deadline_s="f8",
    leaf_column="i4",
    attempt="i4",
    attempts_refused="i4",
    next_waiting="i4",  # for its connection's window
    timer_is_set="?",
)
_PIPE = record_type(
    ready="i8",  # the slices that are released and past the software's latency
    slice_packets="i8",  # on one path
    chunk_packets="i8",
    payload_share="f8",
    stands_for="f8",  # how many runs its present one counts for in the statistics, besides any stretch
    counted_share="f8",  # of the bytes that its chunks stand for; the rest are counted with the runs that sent none
    group="i4",
    job="i4",
    first_sender="i4",
    sender_count="i4",
    opened="i8",
    landing="i8",  # certain to be delivered by landed_s
    landed_s="f8",
    return_s="f8",
    longest_wait_s="f8",
    limiting_link="i4",
    slowest_link="i4",
    slices="i8",  # in one run
    window_slices="i8",
    lead_slices="i8",
    released="i8",  # allowed to go by the window and by the pipes upstream
    delivered="i8",
    freeing="i8",
    freed="i8",
    most_released="f8",  # that the slack of a stretched ring allows
    first_upstream="i4",
    upstream_count="i4",
    first_follower="i4",
    follower_count="i4",
    slice_latency_s="f8",
    packet_bytes="f8",  # the mean over its paths
    recalled_runs="i8",
    copy_s_per_packet="f8",
    launch_s="f8",
    has_started="?",
    is_replayed="?",  # its present run takes a remembered time, and sends nothing
)
PORT, QUEUE, CHUNK, SENDER, PIPE = map(in_whole_lines, (_PORT, _QUEUE, _CHUNK, _SENDER, _PIPE))
NEXT_HOP = record_type(dealt="i8", first="i4", count="i4", first_detour="i4", detour_count="i4")
# The hybrid engine's. `settling.py`, `carrying.py` and `slack.py` explain them.
GROUP = record_type(
    # Of its present run.
    started_s="f8",
    review_s="f8",
    longest_trip_s="f8",
    largest_stretch="f8",
    sample_stretch="f8",  # what it allows if it is a sample, or else 0
    level="i4",  # or NONE
    under_way="i4",  # slices released and not delivered, and pipes about to open; kept until all have started
    unstarted_pipes="i4",
    unfinished_pipes="i4",
    sending="i4",  # the senders that have more to launch
    is_seated="?",
    is_hurried="?",
    awaits_slack_review="?",
    # Of a short send's simulated runs (see `recall.py`).
    seated_run_s="f8",
    took_s="f8",
    calm_runs="i4",
    # Fixed.
    settling_s="f8",  # the unit of its age, by which the stretch that it allows grows
    trips_to_settle="f8",
    most_stretch="f8",
    minor_stretch="f8",  # the most in its first run, if that is a small part of its job's traffic
    length_s="f8",  # on an idle fabric
    hurried_stretch="f8",
    rare_after_s="f8",
    sender_count="i4",
    first_pipe="i4",
    pipe_count="i4",
    connection="i4",  # one that stands for them all
    job="i4",
    is_ring="?",
    is_short_send="?",
)
JOB = record_type(busy_rings="i8", longest_ring_s="f8")  # over all the ring's runs, on an idle fabric
LEVEL = record_type(groups="i8")
COUNT = record_type(chunks="f8")
BACKLOG = record_type(byte_seconds="f8", pause_s="f8", pause_hops="i8")
SAMPLE = record_type(interval="i8", peak_bytes="f8", left_bytes="f8", link="i4", was_paused="?", left_paused="?")
HOP = record_type(flow="i8", chunk="i8", wire_bytes="f8", arrival_s="f8", start_s="f8", end_s="f8", link="i4")
