"""A call in the sandbox gives the result of Node.js 26 and the npm packages, or an error that names it."""

import json
import shutil
import subprocess

import pytest

from orchestrator.core.types.errors import RunError

pytestmark = pytest.mark.slow

PRELUDE = "const [_, moment, dayjs, qs] = ['lodash', 'moment', 'dayjs', 'qs'].map(require);"
EXPRESSIONS = {
    "_.omit({user: {id: 1, token: 'x'}}, 'user.token')": {"user": {"id": 1}},
    "_.pick({user: {id: 1, token: 'x'}}, 'user.id')": {"user": {"id": 1}},
    "_.orderBy([{a: {b: 2}}, {a: {b: 1}}], [['a', 'b']])[0].a.b": 1,
    "[_.startCase('the 1st day'), _.camelCase('Foo bar'), _('a b').snakeCase()]": ["The 1st Day", "fooBar", "a_b"],
    "moment('20240131').format('YYYY-MM-DD')": "2024-01-31",
    "moment.utc('2024-01-31T10:00:00Z').format()": "2024-01-31T10:00:00Z",
    "moment('2024-12-31').diff('2024-01-01', 'quarters')": 3,
    "moment('2024-01-31').set({hour: 9}).format('HH:mm LTS')": "09:00 9:00:00 AM",
    "moment('2024-01-31').add('1', 'month').format('L')": "02/29/2024",
    "moment('2024-02-29').year(2023).format('L')": "02/28/2023",
    "moment.duration(45, 'days')": "P45D",
    "dayjs('20240131').add(1, 'month').format('YYYY-MM-DD')": "2024-02-29",
    "dayjs('2024-02-30').endOf('week').format('ddd, MMM D HH:mm:ss.SSS')": "Sat, Mar 2 23:59:59.999",
    "dayjs('2024-03-15').diff('2024-01-31', 'month')": 1,
    "/(\\d+)/.test('order 42') && RegExp.$1": "42",
    "[Buffer.from('hello').includes('llo'), Buffer.from('hello').indexOf('l')]": [True, 2],
    "Buffer.alloc(5, 'ab').toString()": "ababa",
    "new Date(2024, 0, 31).toLocaleDateString('ko-KR')": "2024. 1. 31.",
    "new Date(2024, 0, 31).toLocaleDateString('th-TH')": "31/1/2567",
    "new Date(2024, 0, 5, 15).toLocaleString('en', {dateStyle: 'long', timeStyle: 'short'})": (
        "January 5, 2024 at 3:00 PM"
    ),
    "[(1234.5).toLocaleString('es'), (1234567).toLocaleString('de-CH')]": ["1234,5", "1'234'567"],
    "[_.xorBy([1, 2, 3], (x) => x > 1), _.xor([1, 2], [2, 3], [2, 4])]": [[1, 2, 3], [1, 3, 4]],
    "['Friday', 'Monday'].map((day) => moment(`2024-01-05 ${day}`, 'YYYY-MM-DD dddd').isValid())": [True, False],
    "new Date(2024, 0, 5).toLocaleDateString('da', {weekday:'long', year:'numeric', month:'long', day:'numeric'})": (
        "fredag den 5. januar 2024"
    ),
    "new Date(2024, 0, 5, 0, 4).toLocaleTimeString('de', {hour: 'numeric', minute: '2-digit'})": "0:04",
    "new Date(2024, 0, 5, 15).toLocaleString('en', {weekday: 'long', hour: 'numeric'})": "Friday 3 PM",
    "new Date(2024, 0, 5, 15).toLocaleTimeString('de', {timeStyle: 'short', hour12: true})": "03:00 PM",
    "[0.256, 1234, 999999].map((n) => n.toLocaleString('en', {notation: 'compact'}))": ["0.26", "1.2K", "1M"],
    "(1234).toLocaleString('en', {notation: 'compact', style: 'currency', currency: 'USD'})": "$1.2K",
    "new Date(2024, 8, 5).toLocaleDateString('zh-TW', {weekday:'long', year:'numeric', month:'long', day:'numeric'})": (
        "2024年9月5日星期四"
    ),
    "new Date(2024, 8, 5).toLocaleDateString('vi', {year:'numeric', month:'long', day:'numeric'})": "5 tháng 9, 2024",
    "new Date(2024, 5, 20).toLocaleDateString('en-AU', {month: 'short', day: 'numeric'})": "20 June",
    "new Date(2024, 0, 5, 8, 7).toLocaleTimeString('th', {hour: '2-digit', minute: '2-digit'})": "08:07",
    "new Date(0).toLocaleTimeString('zh-CN', {timeStyle: 'long', timeZone: 'Asia/Shanghai'})": "GMT+8 08:00:00",
    "new Date(17e11).toLocaleTimeString('en', {timeStyle: 'long', timeZone: 'Europe/Lisbon'})": "10:13:20 PM GMT+0",
    "new Date(17e11).toLocaleTimeString('en', {timeStyle: 'long', timeZone: 'Europe/London'})": "10:13:20 PM GMT",
    "['+08:00', 'IST'].map((timeZone) => new Date(0).toLocaleTimeString('en', {timeZone, timeStyle: 'long'}))": [
        "8:00:00 AM GMT+8",
        "5:30:00 AM GMT+5:30",
    ],
    "(1234.5).toLocaleString('en-GB', {style: 'currency', currency: 'INR'})": "₹1,234.50",
    "structuredClone(new Error('x')).message": "x",
    "require('url').parse('/a/../b?c').pathname": "/a/../b",
    "qs.parse('a[][b]=1&a[][b]=2')": {"a": [{"b": ["1", "2"]}]},
}


@pytest.mark.parametrize(("expression", "expected"), EXPRESSIONS.items())
async def test_expression_gives_the_nodejs_result(run_js, expression, expected):
    assert await run_js(f"{PRELUDE} return {expression}") == expected


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("require('crypto').createCipheriv()", "crypto.createCipheriv"),
        ("require('axios').interceptors.request.use()", "axios.interceptors"),
        ("Buffer.alloc(1).readUInt8(0)", "Buffer.readUInt8"),
        ("dayjs.extend()", "dayjs.extend"),
        ("moment().locale('fr').format('LL')", "locale fr"),
        ("qs.parse('a=1,2', {comma: true})", "option comma"),
        ("new Date().toLocaleDateString('fa-IR')", "fa-IR"),
        ("new Date().toLocaleDateString('pt-PT', {month: 'short', day: 'numeric'})", "MMMd in the locale pt_PT"),
        ("new Date().toLocaleDateString('en', {year: 'numeric', day: 'numeric'})", "yd in the locale en"),
        ("(1).toLocaleString('da', {style: 'currency', currency: 'USD'})", "currency USD in the locale da"),
        ("process.cwd()", "process.cwd"),
        ("performance.mark('a')", "performance.mark"),
        ("moment().isoWeeksInISOWeekYear()", "isoWeeksInISOWeekYear"),
        ("require('@langchain/core/messages').trimMessages([])", "trimMessages"),
        ("'ä'.localeCompare('z', 'sv')", "locale sv"),
    ],
)
async def test_unsupported_call_throws_an_error_that_names_it(run_js, expression, name):
    with pytest.raises(RunError, match=f"{name} is not available in the sandbox"):
        await run_js(f"{PRELUDE} return {expression}")


BUILT_INS = """Array Array.prototype String.prototype Date.prototype Math Object Promise Set.prototype
Iterator.prototype Intl Intl.DateTimeFormat() Intl.NumberFormat() Intl.Collator() Buffer Buffer.alloc(1) URL
URL.parse('http://a.example') AbortSignal Blob.prototype Response crypto performance require('buffer')
require('querystring') require('url') require('crypto').createHash('md5')"""
LIST_METHODS = """
    const listMethods = (target) => {
        const names = []
        for (let owner = target; owner; owner = Object.getPrototypeOf(owner))
            for (const [name, {value}] of Object.entries(Object.getOwnPropertyDescriptors(owner)))
                if (typeof value === 'function' && name[0] !== '_') names.push(name)
        return names
    }
    console.log(JSON.stringify(process.argv.slice(1).map((source) => [source, listMethods(eval(source))])))"""


@pytest.fixture
def nodejs_methods():
    if not shutil.which("node"):
        pytest.skip("Node.js is not installed")
    return json.loads(subprocess.check_output(["node", "-e", LIST_METHODS, *BUILT_INS.split()]))


async def test_built_ins_define_every_method_of_nodejs(run_js, nodejs_methods):
    """The error for a call of an undefined method would not name it."""
    body = "return $methods.flatMap(([source, names]) => names.filter((name) => !(name in eval(source))))"
    assert await run_js(body, {"$methods": nodejs_methods}) == []


async def test_axios_sends_the_default_headers_of_the_method(run_js, site):
    body = """
        const axios = require('axios')
        axios.defaults.headers.post['X-Tenant'] = 'nordlys'
        return [await axios.post($url, {}), await axios.get($url)].map(({data}) => data.headers['x-tenant'])"""
    assert await run_js(body, {"$url": site.url}) == ["nordlys", None]


async def test_axios_timeout_has_an_error_code(run_js, site):
    body = "return require('axios').get(`${$url}/slow`, {timeout: 20}).catch((error) => error.code)"
    assert await run_js(body, {"$url": site.url}) == "ECONNABORTED"


async def test_fetch_with_manual_redirect_returns_the_redirect(run_js, site):
    body = "return (await fetch(`${$url}/redirect?status=302&to=/`, {redirect: 'manual'})).status"
    assert await run_js(body, {"$url": site.url}) == 302
