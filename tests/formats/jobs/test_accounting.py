import pytest

from fabricsim import ScenarioError
from fabricsim.formats.jobs.accounting import read_accounting

SACCT = """JobID|JobName|Submit|Elapsed|AllocTRES
12|b|2026-03-14T09:30:00|1-02:00:00|cpu=8,gres/gpu:h100=16,gres/gpu=16,gres/gpumem=80G,node=2
12.batch|batch|2026-03-14T09:31:00|1-02:00:00|cpu=8,gres/gpu=8
11|a|2026-03-13T08:00:00|10:30|billing=1,gres/gpu:h100=8
"""
CLEAN = [(0, 630, 8), (91_800, 93_600, 16)]


@pytest.fixture
def read(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "jobs.csv").write_bytes(text.encode(encoding))
        records, warnings = read_accounting(tmp_path / "jobs.csv", 8)
        return [(record.submit_s, record.duration_s, record.gpus) for record in records], " ".join(warnings)

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        SACCT,
        SACCT.replace("\n", "|\r\n"),
        SACCT.replace("|", ","),
        f"```\n{SACCT}```\n",
        "JobID,Submit,Elapsed,GPUs\n11.0,0.0,630.0,8.0\n11.0,0.0,630.0,8.0\n12.0,91800.0,93600.0,16.0\n",
        f"$ sacct -P\n\n{SACCT}{SACCT.splitlines()[0]}\n",
        "March\n;;\nSUBMIT TIME;Duration (s);GPUs\n13.03.2026 08:00;630,0;8\n;;\n14.03.2026 09:30;93600;16\n",
        'submit,duration,gpus\n"3/13/2026 8:00 AM",10.5 min,8\n"3/14/2026 9:30 AM",26 h,16\n',
        "Submit [h];Duration (min);GPUs\n0;10,5;8\n25,5;1560;16\n",
        "submit_ms,runtime_hours,gpus\n0,0.175,8\n91800000,26,16\n",
        "start\tend\tnnodes\n1000\t1630\t1\n92800\t186400\t2\n",
        "submit,elapsed,allocgres\n2026-03-13 09:00+01:00,0:10:30,gpu:8\n2026-03-14 09:30Z,1-02:00,gpu:h100:16\n",
        "             Submit    Elapsed NNodes\n------------------- ---------- ------\n"
        "2026-03-13T08:00:00   00:10:30      1\n2026-03-14T09:30:00 1-02:00:00      2\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert read(text)[0] == read(text, "utf-16")[0] == CLEAN


def test_a_spreadsheets_dates_are_days_unless_the_header_says_otherwise(read):
    rows = "\n46094.25,630,8\n46095.3125,93600,16\n"  # 25.5 hours apart
    jobs, warnings = read(f"submit,elapsed,gpus{rows}")
    assert jobs == CLEAN
    assert "spreadsheet's dates" in warnings
    assert read(f"submit (sec),elapsed,gpus{rows}")[0] != CLEAN


def test_durations_that_look_like_hours_draw_a_warning(read):
    assert "Elapsed (h)" in read("submit,elapsed,gpus\n0,1.5,8\n600,26,16\n")[1]
    assert not read("submit,elapsed (h),gpus\n0,0.01,8\n")[1]


def test_jobs_that_never_ran_or_had_no_gpus_are_counted(read):
    jobs, warnings = read(f"{SACCT}13|c|2026-03-14T10:00:00|00:00:00|\n14|d|2026-03-14T10:00:00|00:01:00|cpu=4\n")
    assert jobs == CLEAN
    assert "1 job that never ran and 1 job that had no GPUs" in warnings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line names columns"),
        ("JobID|JobName|State\n1|a|DONE", "line 1: the header lacks Submit, Elapsed"),
        ("submit,duration,gpus\n3/4/2026,60,8\n5/4/2026,60,8", "day or the month first"),
        ("submit,duration,gpus\n0,60,8\nsoon,60,8", "line 3: cannot read the time 'soon'"),
        ("submit,duration,gpus\n0,-60 s,8", "line 2: .* outside the limits"),
        ("submit,duration,gpus\n0,60,-8", "line 2: a job cannot have -8 GPUs"),
        ("submit,duration,gpus\n0,60", "line 2: this has 2 columns, and the header 3"),
        ("start,end,gpus\n60,0,8", "line 2: this job ends before it starts"),
        ("submit|elapsed|alloctres\n0|60|billing=8+", "line 2: sacct cut"),
        ("submit|elapsed|alloctres\n0|60|cpu=8", "no job here ran on GPUs"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(read, text, message):
    with pytest.raises(ScenarioError, match=message):
        read(text)
