// This file provides lodash. It replaces the functions whose results changed after the packaged release.

const { _ } = loadModule("lodash");
const { omit, orderBy } = _;

const flattenPaths = (object, paths) =>
  paths.flat().map((path) => (!Array.isArray(path) && path in Object(object) ? [path] : _.toPath(path)));

// Return the items that occur in exactly one of the arrays in `args`, whose last element may be the callback.
function computeXor(args, difference, unique) {
  const arrays = args.filter(_.isArrayLikeObject);
  const callback = _.isArrayLikeObject(args.at(-1)) ? undefined : args.at(-1);
  if (arrays.length < 2) return _.uniq(arrays[0]);
  const getOthers = (index) => arrays.filter((array, otherIndex) => otherIndex !== index);
  return unique(
    arrays.flatMap((array, index) => difference(array, ...getOthers(index), callback)),
    callback,
  );
}

_.mixin({
  xor: (...arrays) => computeXor([...arrays, undefined], _.difference, _.uniq),
  xorBy: (...args) => computeXor(args, _.differenceBy, _.uniqBy),
  xorWith: (...args) =>
    computeXor(
      args.filter((arg) => _.isArrayLikeObject(arg) || _.isFunction(arg)),
      _.differenceWith,
      _.uniqWith,
    ),

  orderBy(collection, iteratees, ...rest) {
    const toIteratee = (path) => (Array.isArray(path) ? _.property(path.length === 1 ? path[0] : path) : path);
    return orderBy(collection, Array.isArray(iteratees) ? iteratees.map(toIteratee) : iteratees, ...rest);
  },

  sortBy: (collection, ...iteratees) => _.orderBy(collection, iteratees.flat()),

  pick(object, ...paths) {
    const result = {};
    for (const path of flattenPaths(object, paths)) if (_.hasIn(object, path)) _.set(result, path, _.get(object, path));
    return result;
  },

  omit(object, ...paths) {
    const keyPaths = flattenPaths(object, paths);
    const copy = omit(object);
    const isLeaf = (value) => _.isObject(value) && !_.isPlainObject(value) && !Array.isArray(value);
    const isDeep = keyPaths.some((path) => path.length > 1);
    const result = isDeep ? _.cloneDeepWith(copy, (value) => (isLeaf(value) ? value : undefined)) : copy;
    for (const path of keyPaths) _.unset(result, path);
    return result;
  },
});

// The word pattern of the packaged release splits ordinals such as "1st".
const ORDINAL_PATTERN = /\d*(?:1st|2nd|3rd|[04-9]th)(?=\b|[A-Z_])|\d*(?:1ST|2ND|3RD|[04-9]TH)(?=\b|[a-z_])/;
const { words } = _;
const splitWords = (text) =>
  _.toString(text)
    .split(new RegExp(`(${ORDINAL_PATTERN.source})`))
    .flatMap((part, index) => (index % 2 ? part : words(part)));
const createConverter = (separator, convertWord) => (text) =>
  splitWords(_.deburr(text).replace(/['’]/g, "")).map(convertWord).join(separator);

_.mixin(
  {
    words: (text, pattern, guard) => (pattern === undefined || guard ? splitWords(text) : words(text, pattern)),
    camelCase: createConverter("", (word, index) => (index ? _.capitalize(word) : word.toLowerCase())),
    kebabCase: createConverter("-", _.toLower),
    lowerCase: createConverter(" ", _.toLower),
    snakeCase: createConverter("_", _.toLower),
    startCase: createConverter(" ", _.upperFirst),
    upperCase: createConverter(" ", _.toUpper),
  },
  { chain: false },
);

return { _ };
