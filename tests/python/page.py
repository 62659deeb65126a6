"""Uses the live page as an operator would. tests/system/e2e/page.rs runs this."""

import re
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

CASE, URL, HOSTILE, SHOTS, CHROMIUM = sys.argv[1:]
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
]


def shoot(page: Page, name: str) -> None:
    page.screenshot(path=Path(SHOTS) / f"{name}.png", full_page=True)


def find(page: Page, request_id: str) -> None:
    page.get_by_placeholder("x-request-id").fill(request_id)
    page.keyboard.press("Enter")


def assert_fits(page: Page) -> None:
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def demo(page: Page) -> None:
    names = page.locator("#pods tbody td:first-child")
    expect(names).to_have_text(["fast-1", "fast-2", "medium", "slow", "stray"])
    expect(page.locator("#conditions")).to_have_text("5 serving")
    expect(page.locator("#findings")).to_contain_text("picks-ignored on stray")
    expect(page.locator("#models")).to_contain_text(HOSTILE + r"\u202e")
    assert HOSTILE in names.first.locator(".name").get_attribute("title")
    # The charts have filled up to five samples, and show the traffic.
    five = re.compile(r"(\S+ ){4}")
    expect(page.locator("#charts polyline").first).to_have_attribute("points", five)
    expect(page.locator("#charts b").first).not_to_have_text("0")
    expect(page.locator("#decision")).to_contain_text("queue-scorer × 2waiting requests")
    assert page.locator("#decisions .bar").count() >= 12

    backgrounds = set()
    for scheme in ["dark", "light"]:
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        shoot(page, scheme)
    assert len(backgrounds) == 2

    find(page, "with-secrets")
    expect(page.locator("#decision")).to_contain_text("with-secrets")
    assert "hunter2" not in page.content()
    find(page, "never-sent")
    expect(page.locator("#decision")).to_contain_text("no record has this x-request-id")
    page.get_by_label("Only failures").check()
    page.get_by_role("button", name=HOSTILE).click()
    expect(page.locator("#decision")).to_contain_text("failed with 404")
    expect(page.locator("#decision")).to_contain_text(HOSTILE + ", priority 0")
    assert page.locator("body img, body script").count() == 0
    shoot(page, "hostile")
    page.get_by_label("Only failures").uncheck()
    page.locator("#decisions tr", has_text="running").first.get_by_role("button").click()
    expect(page.locator("#decision")).to_contain_text("answered with 200")  # followed to its end
    page.set_viewport_size({"width": 400, "height": 800})
    assert_fits(page)
    shoot(page, "narrow")

    page.route("**/api/status", lambda route: route.abort())
    expect(page.get_by_role("status")).to_contain_text("podpick does not answer")
    page.unroute("**/api/status")
    expect(page.get_by_role("status")).to_contain_text("Updated at")


def thousand(page: Page) -> None:
    rows = page.locator("#pods tbody tr")
    expect(page.locator("#map span")).to_have_count(1000)
    expect(page.locator("#conditions")).to_contain_text("997 serving")
    expect(rows).to_have_count(15)
    expect(rows.first).to_contain_text("vllm-997")  # the pods in trouble come first
    expect(page.locator("#decision")).to_contain_text("997 of 1,000 pods are candidates")
    expect(page.locator("#charts b").nth(1)).to_have_text(re.compile(r"\d\d"))
    shoot(page, "thousand")
    assert_fits(page)
    for box in ["#pods", "#decisions", "#decision"]:
        assert page.locator(box).evaluate("it => it.scrollWidth <= it.clientWidth"), box

    page.get_by_role("button", name="Show 100 more of 1,000").click()
    expect(rows).to_have_count(115)
    page.get_by_role("button", name="Ours").click()
    expect(rows.first.locator("td").nth(4)).not_to_have_text("0")
    page.get_by_label("Filter the pods").fill("vllm-512")
    expect(rows).to_have_count(1)
    page.locator("#map span").nth(700).click()
    expect(rows).to_contain_text(["vllm-700"])


with sync_playwright() as playwright:
    expect.set_options(timeout=40_000)
    browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    faults: list[str] = []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda it: it.url.startswith(URL) or faults.append(it.url))
    page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
    page.goto(URL)
    try:
        {"demo": demo, "thousand": thousand}[CASE](page)
    finally:
        assert not faults, faults
